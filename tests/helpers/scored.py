"""Small ONNX files whose predictions are known without running them, and labelled data for them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.helpers.onnx_files import open_session

FLOAT, INT = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
node = helper.make_node


def save_graph(path, nodes, inputs, outputs, **stored):
    """`inputs` and `outputs` give (type, shape) by name."""
    ends = ([helper.make_tensor_value_info(name, *kind) for name, kind in end.items()] for end in (inputs, outputs))
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in stored.items()]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", *ends, tensors), opset_imports=opsets, ir_version=8), path
    )
    return path


def weights(seed, rows=5, columns=3):
    return np.random.default_rng(seed).standard_normal((rows, columns)).astype(np.float32)


def features(*shape):
    return np.random.default_rng(99).standard_normal((*shape, 5)).astype(np.float32)


def linear(path, w, lead=("batch",), head="Identity", idle=0):
    """y = head(x @ w), with its reference. `idle` adds that many weights, which cost time and change nothing."""
    nodes, stored = [node("MatMul", ["x", "w"], ["z"])], {"w": w}
    if idle:
        nodes = [
            node("MatMul", ["x", "wide"], ["a"]),
            node("Tanh", ["a"], ["b"]),
            node("MatMul", ["b", "zeros"], ["c"]),
            node("MatMul", ["x", "w"], ["d"]),
            node("Add", ["c", "d"], ["z"]),
        ]
        stored |= {"wide": weights(0, 5, idle), "zeros": np.zeros((idle, w.shape[1]), np.float32)}
    ends = {"x": (FLOAT, [*lead, 5])}, {"y": (FLOAT, [*lead, w.shape[1]])}
    save_graph(path, [*nodes, node(head, ["z"], ["y"])], *ends, **stored)
    return with_reference(path, x=features(*(size if isinstance(size, int) else 4 for size in lead)))


def with_reference(path, **feed):
    session = open_session(path)
    outputs = zip(session.get_outputs(), session.run(None, feed), strict=True)
    arrays = {f"out/{item.name}": a.astype(str) if a.dtype == object else a for item, a in outputs}
    np.savez(path.with_suffix(".reference.npz"), **{f"in/{name}": array for name, array in feed.items()}, **arrays)
    return path


def save_labelled(path, inputs, **labels):
    inputs = inputs if isinstance(inputs, dict) else {"x": inputs}
    arrays = {f"in/{name}": array for name, array in inputs.items()}
    np.savez_compressed(path, **arrays, **{f"label/{name}": array for name, array in labels.items()})
    return path
