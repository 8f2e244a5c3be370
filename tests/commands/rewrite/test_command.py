"""What `rewrite` refuses, and that it never replaces a good file with a wrong one."""

import numpy as np
import pytest
import tf_keras
from tf_keras.src.layers import CuDNNLSTM

import onnx_rnn
from onnx_rnn import DriftError, RefusedError
from onnx_rnn.from_tensorflow.original import cudnn
from onnx_rnn.from_tensorflow.original import keras as original_keras
from onnx_rnn.from_tensorflow.write_back import keras_layers, saved_models, weights_files
from onnx_rnn.source.interface import Source
from tests.helpers.commands import cli, said
from tests.helpers.keras_models import chain
from tests.helpers.paths import MODELS
from tests.helpers.samples import NOT_INSTALLED

L = tf_keras.layers


@pytest.mark.parametrize("module", [keras_layers, weights_files])
@pytest.mark.slow
def test_a_faulty_conversion_never_takes_the_name(tmp_path, monkeypatch, module):
    model = chain(CuDNNLSTM(4))
    (model.save_weights if module is weights_files else model.save)(tmp_path / "gpu.h5")
    (tmp_path / "m.h5").write_text("good")
    monkeypatch.setattr(module, "from_cudnn", lambda kind, arrays: [*arrays[:2], np.add(*np.split(arrays[2], 2))])
    with pytest.raises(DriftError, match=r"m\.unverified\.h5"):
        onnx_rnn.rewrite(tmp_path / "gpu.h5", tmp_path / "m.h5")
    assert (tmp_path / "m.h5").read_text() == "good"
    assert (tmp_path / "m.unverified.h5").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["served", "m.h5"])
def test_a_misreading_of_cudnn_layers_that_the_original_shares_is_drift(tmp_path, monkeypatch, name):
    for module in (keras_layers, original_keras):
        monkeypatch.setattr(module, "from_cudnn", lambda kind, arrays: [*arrays[:2], np.add(*np.split(arrays[2], 2))])
    with pytest.raises(DriftError, match="against the source as ONNX"):
        onnx_rnn.rewrite(chain(CuDNNLSTM(4)), tmp_path / name)


@pytest.mark.slow
def test_a_wrong_expansion_of_a_cudnn_op_is_drift(tmp_path, monkeypatch):
    step = cudnn._step
    monkeypatch.setattr(cudnn, "_step", lambda mode, recurrent, bias, *rest: step(mode, recurrent, 0 * bias, *rest))
    with pytest.raises(DriftError, match="against the source as ONNX"):
        onnx_rnn.rewrite(MODELS / "cudnn_checkpoint", tmp_path / "served")


@pytest.mark.slow
def test_a_source_that_does_not_export_is_rewritten_with_a_warning(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise RefusedError("No such op.")

    monkeypatch.setattr(Source, "as_onnx", refuse)
    report = onnx_rnn.rewrite(MODELS / "cudnn_checkpoint", tmp_path / "served").report
    assert "compared only with the same rewriting" in said(report, "warning")


@pytest.mark.slow
def test_a_saved_model_is_judged_by_its_files_and_replaces_only_its_like(tmp_path, monkeypatch):
    model, target = chain(L.GRU(4)), tmp_path / "served"
    for _ in range(2):
        onnx_rnn.rewrite(model, target)
    good, write_graph = (target / "saved_model.pb").read_bytes(), saved_models.write_graph

    def faulty(*arguments):
        graph_def = write_graph(*arguments)
        next(node for node in graph_def.node if node.op == "Tanh").op = "Softsign"
        return graph_def

    monkeypatch.setattr(saved_models, "write_graph", faulty)
    with pytest.raises(DriftError):
        onnx_rnn.rewrite(model, target)
    assert (target / "saved_model.pb").read_bytes() == good
    assert sorted(path.name for path in tmp_path.iterdir()) == ["served", "served.unverified"]
    (target / "notes.txt").write_text("mine")
    with pytest.raises(RefusedError, match="holds other things"):
        onnx_rnn.rewrite(model, target)


@pytest.mark.parametrize(
    ("source", "words", "message"),
    [
        ("cudnn_checkpoint", ["m.keras"], "has no Keras layers"),
        ("keras1_gru.h5", ["m.onnx"], "use `onnx-rnn convert`"),
        ("keras1_gru.h5", ["m", "--to", "keras3"], "ends in .keras or .h5"),
        ("keras1_gru.h5", ["m.h5", "--to", "torch"], "no target 'torch'"),
        ("keras1_gru.h5", ["m.h5", "--outputs", "gru"], "holds the whole model"),
    ],
)
def test_bad_usage_is_refused_and_writes_nothing(tmp_path, monkeypatch, source, words, message):
    monkeypatch.chdir(tmp_path)
    result = cli("rewrite", MODELS / source, "-o", *words)
    assert (result.exit_code, message in result.output, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize("name", ["m.weights.h5", "frozen.pb", "m.tflite"])
def test_a_name_that_promises_another_format_is_refused(tmp_path, name):
    chain(CuDNNLSTM(4)).save_weights(tmp_path / "gpu.h5")
    with pytest.raises(RefusedError, match="Give -o"):
        onnx_rnn.rewrite(tmp_path / "gpu.h5", tmp_path / name)


@pytest.mark.slow
def test_a_provider_that_is_asked_for_must_run_the_result(tmp_path):
    words = ["rewrite", MODELS / "keras1_gru.h5", "-o", tmp_path / "served", "--provider"]
    result = cli(*words, f"cpu,{NOT_INSTALLED}")
    assert result.exit_code == 3 and "not installed" in result.stderr
    assert "--allow-fallback" not in result.stderr  # `rewrite` has no such flag
    assert cli(*words, "nonsense").exit_code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["served.unverified"]
    assert cli(*words, "cpu").exit_code == 0
