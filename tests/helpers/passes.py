"""Run the clean-up passes on a small graph that is written in ONNX's text syntax."""

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rnn.onnx_graph.cleanup import finish, simplify
from onnx_rnn.onnx_graph.naming import order_nodes, rename
from tests.helpers.arrays import assert_close, values
from tests.helpers.onnx_files import ops, run_onnx


def tidied(tmp_path, body, constants, result="y"):
    """Clean up a graph of x[a, b, 3], check that its results are unchanged, and return the ops that are left."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[a, b, 3] x) => (float[?, ?, ?] {result}) {{ {body} }}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    onnx.save(model, tmp_path / "before.onnx")
    edited = ir.serde.deserialize_model(model)
    simplify(edited)
    finish(edited.graph)
    order_nodes(edited.graph)
    rename(edited.graph, ["x"], [result])
    ir.save(edited, tmp_path / "after.onnx")
    for shape in ((2, 5, 3), (4, 4, 3), (1, 1, 3)):
        assert_close(*(run_onnx(tmp_path / name, values(*shape))[0] for name in ("after.onnx", "before.onnx")))
    return ops(tmp_path / "after.onnx")
