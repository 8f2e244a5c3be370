"""`onnx_rnn.layouts.convert` repacks weights exactly, or refuses."""

import numpy as np
import pytest

from onnx_rnn import RefusedError, layouts
from tests.helpers.exported_weights import CELL_NAMES, NO_EXACT_FORM, export_layer


@pytest.fixture(scope="module")
def by_gate(cell_sources):
    return {name: export_layer(cell_sources, name, "gates") for name in CELL_NAMES if name != "bidirectional"}


def repack(gates, layout):
    return layouts.convert(gates.kind, gates.arrays, "gates", layout, **gates.arguments)


@pytest.mark.parametrize(
    ("layout", "name"), [(layout, name) for layout in NO_EXACT_FORM for name in NO_EXACT_FORM[layout]]
)
def test_what_cannot_be_exact_is_refused(by_gate, layout, name):
    with pytest.raises(RefusedError, match=f"no exact form in the {layout} layout.*{NO_EXACT_FORM[layout][name]}"):
        repack(by_gate[name], layout)


@pytest.mark.parametrize("layout", NO_EXACT_FORM)
def test_each_reader_undoes_its_writer(by_gate, layout):
    keywords = {"activation", "recurrent_activation", "reset_after", "forget_bias", "cell_clip", "nonlinearity"}
    keywords |= {"linear_before_reset", "activations", "activation_alpha", "activation_beta"}
    for name, gates in by_gate.items():
        if name not in NO_EXACT_FORM[layout]:
            there = repack(gates, layout)
            arguments = {key: value for key, value in there.arguments.items() if key in keywords}
            if layout == "cudnn":
                arguments = {"num_units": there.arguments["num_units"]}
                arguments |= {"nonlinearity": "relu"} if name == "relu_rnn" else {}
            arguments |= {"keras": 2} if layout == "keras" else {}
            back = layouts.convert(gates.kind, there.arrays, layout, "gates", **arguments)
            assert (back.arguments, list(back.arrays)) == (gates.arguments, list(gates.arrays)), name
            for key, array in gates.arrays.items():
                other = key.replace("input_bias", "recurrent_bias")
                if key.endswith("input_bias"):  # some layouts keep only the sum
                    np.testing.assert_allclose(
                        back.arrays[key] + back.arrays[other], array + gates.arrays[other], 0, 1e-6
                    )
                elif not key.endswith("recurrent_bias") or (gates.kind == "GRU" and "candidate" in key):
                    np.testing.assert_array_equal(back.arrays[key], array)


LSTM_ARRAYS = [np.ones((3, 16)), np.ones((4, 16)), np.ones(16)]
TORCH_ARRAYS = {"weight_ih_l0": np.ones((16, 3)), "weight_hh_l0": np.ones((16, 4))}


@pytest.mark.parametrize(
    ("kind", "arrays", "source", "arguments", "words"),
    [
        ("GRU", LSTM_ARRAYS, "keras", {}, "no GRU in the keras layout"),
        ("RNN", LSTM_ARRAYS, "keras", {}, "comes out as"),
        ("LSTM", [*LSTM_ARRAYS[:2], np.ones(32)], "keras", {}, "keras-cudnn"),
        ("LSTM", LSTM_ARRAYS, "keras", {"recurrent_activation": "hard_sigmoid"}, "keras=2 or keras=3"),
        ("LSTM", LSTM_ARRAYS, "keras", {"forget_bias": 1}, "forget_bias"),
        ("LSTM", LSTM_ARRAYS, "tf1", {}, "by name"),
        ("LSTM", {"kernel": np.ones((7, 16))}, "tf1", {}, "needs the array 'bias'"),
        ("LSTM", TORCH_ARRAYS | {"weight_ih_l1": np.ones((16, 4))}, "pytorch", {}, "no place for weight_ih_l1"),
        ("lstm", LSTM_ARRAYS, "keras", {}, "no kind"),
        ("LSTM", LSTM_ARRAYS, "caffe", {}, "no layout"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(kind, arrays, source, arguments, words):
    with pytest.raises(RefusedError, match=words):
        layouts.convert(kind, arrays, source, "onnx", **arguments)
