"""Converting the same source twice gives the same bytes."""

import os
import subprocess
import sys

import pytest

from tests.helpers.conversion import convert
from tests.helpers.paths import CASES


@pytest.mark.slow
def test_the_same_input_gives_the_same_bytes_under_any_hash_seed(tmp_path):
    """The other process has another hash seed, and unlike this one has built no Keras layer yet."""
    names = ["k22_cudnn_encoder_decoder/model.h5", "k224_masked_stack/model.h5", "k315_masked_merges/model.keras"]
    sources = [str(CASES / "keras" / name) for name in names]
    script = "import sys, onnx_rnn\nfor i, path in enumerate(sys.argv[1:]): onnx_rnn.convert(path, f'{i}.onnx')"
    environment = os.environ | {"PYTHONHASHSEED": "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"}
    subprocess.run([sys.executable, "-c", script, *sources], cwd=tmp_path, env=environment, check=True)
    for index, source in enumerate(sources):
        assert convert(source, tmp_path).path.read_bytes() == (tmp_path / f"{index}.onnx").read_bytes()
