"""A model's large weights are neither copied nor serialized with it, and still reach the file and the runtime."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import Runtime
from onnx_rnn.onnx_graph.saving import save_model


def affine(columns):
    """A model of y = tanh(x K + b), with its K and b."""
    random = np.random.default_rng(0)
    kernel, bias = random.standard_normal((9, columns), np.float32), random.standard_normal(1, np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", "K"], ["product"]),
        helper.make_node("Add", ["product", "b"], ["sum"]),
        helper.make_node("Tanh", ["sum"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, s]) for n, s in (("x", 9), ("y", columns)))
    stored = [numpy_helper.from_array(bias, "b"), numpy_helper.from_array(kernel, "K")]
    model = helper.make_model(
        helper.make_graph(nodes, "g", [x], [y], stored), opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )
    helper.set_model_props(model, {"key": "value"})
    return model, kernel, bias


@pytest.mark.parametrize("columns", [120_000, 950_000], ids=["as bytes", "through a file"])
def test_a_light_copy_holds_no_large_weights_and_runs_with_them(columns, tmp_path):
    model, kernel, bias = affine(columns)
    onnx.save(model, tmp_path / "m.onnx")
    file, x = OnnxFile(tmp_path / "m.onnx"), np.linspace(-1, 1, 9, dtype=np.float32)[None]
    edited = file.light_copy().proto
    edited.graph.output.add(name="sum")
    assert edited.ByteSize() < 1000
    np.testing.assert_allclose(Runtime().load(file, edited).run({"x": x})["sum"], x @ kernel + bias, atol=1e-5)
    assert file.proto == model


def test_a_model_that_is_saved_in_pieces_is_the_one_that_protobuf_would_write(tmp_path):
    model = ir.from_proto(affine(120_000)[0])
    weights = model.graph.initializers["K"]
    weights.const_value = ir.Tensor(np.asfortranarray(weights.const_value.numpy()), name="K")
    save_model(model, tmp_path / "m.onnx", "m.onnx")
    expected = ir.to_proto(model)
    assert onnx.load(tmp_path / "m.onnx") == expected
    assert (tmp_path / "m.onnx").stat().st_size == expected.ByteSize()
