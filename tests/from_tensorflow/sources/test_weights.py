"""The advice for weights alone warns of the defaults that have changed since the Keras that wrote them."""

import h5py
import pytest
import tf_keras

from onnx_rnn import RefusedError
from tests.helpers.conversion import convert
from tests.helpers.keras_models import chain


@pytest.mark.parametrize("version", ["1.2.2", "2.2.4", "2.2.4-tf", "2.4.0", "nightly"])
def test_the_advice_fits_the_version(version, tmp_path):
    chain(tf_keras.layers.LSTM(4)).save_weights(tmp_path / "weights.h5")
    with h5py.File(tmp_path / "weights.h5", "r+") as file:
        file.attrs["keras_version"] = version
    with pytest.raises(RefusedError, match="Verification cannot notice") as refusal:
        convert(tmp_path / "weights.h5", tmp_path)
    assert ("recurrent_activation='hard_sigmoid'" in str(refusal.value)) == (version != "2.4.0")
