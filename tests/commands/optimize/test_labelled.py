"""`optimize --labelled`."""

import numpy as np
import pytest

from onnx_rnn import RefusedError, optimize, verify
from onnx_rnn.edge.smaller.trials import Trials
from tests.helpers.onnx_files import run_onnx
from tests.helpers.scored import FLOAT, features, node, save_graph, save_labelled, weights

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


@pytest.mark.slow
def test_an_lstm_that_drifts_in_int8_but_keeps_its_accuracy(tmp_path, monkeypatch):
    monkeypatch.setattr(Trials, "latencies", lambda self, models: [model.ByteSize() for model in models])
    nodes = [
        node("Transpose", ["x"], ["t"], perm=[1, 0, 2]),
        node("LSTM", ["t", "w", "r", "b"], ["", "h"], hidden_size=64, name="lstm"),
        node("Squeeze", ["h", "zero"], ["last"]),
        node("MatMul", ["last", "d"], ["logits"]),
        node("Softmax", ["logits"], ["y"]),
    ]
    stored = {"w": weights(0, 256, 5)[None] / 2, "r": weights(1, 256, 64)[None] / 8, "b": weights(2, 1, 512) / 10}
    ends, fast = ({"x": (FLOAT, ["batch", "time", 5])}, {"y": (FLOAT, ["batch", 3])}), tmp_path / "fast.onnx"
    model = save_graph(tmp_path / "m.onnx", nodes, *ends, **stored, zero=[0], d=4 * weights(3, 64, 3))
    x = features(600, 20)
    x = x[run_onnx(model, x)[0].max(-1) > 0.8]
    classes = (run_onnx(model, x)[0].argmax(-1) + (np.arange(len(x)) % 22 == 0)) % 3
    assert "breaks the budget" in optimize(model, fast, data=x[:64]).layers[0].reason

    result = optimize(model, fast, labelled=save_labelled(tmp_path / "l.npz", x, y=classes))
    assert result.layers[0].form.startswith("int8") and result.needs_onnxruntime
    assert np.mean(run_onnx(fast, x)[0].argmax(-1) == classes) > 0.94
    assert verify(fast, previous=model, labelled=tmp_path / "l.npz").passed
