"""`optimize --labelled`."""

import numpy as np
import pytest

from onnx_rnn import RefusedError, optimize, verify
from tests.helpers.onnx_files import run_onnx
from tests.helpers.scored import FLOAT, node, save_graph, save_labelled, weights

W, X = 30 * weights(0, 40, 100), weights(1, 2000, 40)


@pytest.mark.slow
def test_the_metric_is_the_budget(tmp_path):
    ends, small = ({"x": (FLOAT, ["batch", 40])}, {"y": (FLOAT, ["batch", 100])}), tmp_path / "small.onnx"
    model = save_graph(tmp_path / "m.onnx", [node("MatMul", ["x", "w"], ["y"])], *ends, w=W)
    classes = (X @ W).argmax(-1)
    labelled = save_labelled(tmp_path / "l.npz", X, y=classes)
    assert optimize(model, small, goal="size", data=X).layers[0].form == "float32"

    strict = optimize(model, small, goal="size", labelled=labelled, max_metric_drop=0.003)
    assert strict.layers[0].form == "float16" and "the accuracy of 'y' fell" in strict.layers[0].reason

    loose = optimize(model, small, goal="size", labelled=labelled, max_metric_drop=0.05)
    accuracy = np.mean(run_onnx(small, X)[0].argmax(-1) == classes)
    assert loose.layers[0].form == "int8" and 0.95 < loose.report.scores[0].value == accuracy < 0.997
    assert verify(small, previous=model, labelled=labelled, max_metric_drop=0.05).passed
    with pytest.raises(RefusedError, match="needs a metric"):
        optimize(model, small, max_metric_drop=0.05)
