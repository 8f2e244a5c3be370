"""ONNX Runtime runs in its own process, so a crash or a hang there is reported and survived."""

import multiprocessing

import numpy as np
import pytest
from onnx import TensorProto, helper

from onnx_rnn import verify
from onnx_rnn.onnx_file.runtimes.table import ONNX_RUNTIME, RuntimeKind
from tests.helpers.commands import cli_json
from tests.helpers.samples import converted_sample, small_model


def test_a_runtime_that_aborts_does_not_take_the_command_down(tmp_path, monkeypatch):
    script = tmp_path / "aborting.py"
    script.write_text(ONNX_RUNTIME.adapter.read_text().replace("session.run\n", "lambda *_: os.kill(os.getpid(), 9)\n"))
    model = converted_sample("classifier", tmp_path)
    monkeypatch.setattr(RuntimeKind, "adapter", script)
    status, document = cli_json("verify", model)
    assert status == 3 and "ONNX Runtime crashed" in document["error"]


def test_a_gru_of_no_steps_which_aborts_onnx_runtime_is_survived(tmp_path):
    nodes = [
        helper.make_node("Slice", ["x", "zero", "zero"], ["none"]),
        helper.make_node("GRU", ["none", "w", "w"], ["", "y"], hidden_size=3),
    ]
    model = small_model(tmp_path / "m.onnx", nodes, {"zero": np.int64([0]), "w": np.ones((1, 9, 3), "f")})
    assert cli_json("verify", model)[0] in (1, 3)  # 1, should a later version give an answer


@pytest.mark.slow
def test_a_runtime_that_hangs_is_stopped(tmp_path):
    types = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "a": TensorProto.FLOAT}
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["on"]), helper.make_node("Sin", ["a"], ["b"])],
        "body",
        [helper.make_tensor_value_info(name, kind, None if name == "a" else []) for name, kind in types.items()],
        [helper.make_tensor_value_info("on", TensorProto.BOOL, []), helper.make_tensor_value_info("b", 1, None)],
    )
    loop = helper.make_node("Loop", ["", "always", "x"], ["y"], body=body)
    model = small_model(tmp_path / "m.onnx", [loop], {"always": np.asarray(True)})
    status, document = cli_json("verify", model, "--timeout", 3, "--provider", "cpu")
    assert status == 3 and "no answer in 3 s" in document["error"]


@pytest.mark.slow
def test_the_gate_runs_in_a_daemonic_worker(tmp_path):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(verify, [converted_sample("classifier", tmp_path)]).passed


def test_a_runtime_that_does_not_start_still_gives_a_report(tmp_path):
    status, document = cli_json(
        "verify", converted_sample("classifier", tmp_path), "--timeout", 1e-4, "--report", tmp_path / "r.md"
    )
    assert status == 3 and "no answer" in document["error"]
    assert "Not verified" in (tmp_path / "r.md").read_text()
