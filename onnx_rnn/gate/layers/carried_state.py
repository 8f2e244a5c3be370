"""Read a recurrence's sequence out of another converter's loop, which need not give it as an output."""

from __future__ import annotations

import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.gate.layers.interface import Values
from onnx_rnn.gate.layers.sequences import pack
from onnx_rnn.onnx_file.file import CarriedState
from onnx_rnn.onnx_file.nodes import attribute


def reveal_carried(layer: str, carried: CarriedState, model: onnx.ModelProto) -> list[str]:
    """Make the loop give what `carried_sequence` will read, and return those tensors."""
    wanted = {f"{layer}/steps": (carried.state, onnx.TensorProto.FLOAT)}
    wanted |= {f"{layer}/real": (carried.condition, onnx.TensorProto.BOOL)} if carried.condition else {}
    node = next(node for node in model.graph.node if node.name == carried.node)
    body = attribute(node, "body")
    node.output.extend([""] * (len(body.output) - (node.op_type == "Loop") - len(node.output)))
    for name, (inner, dtype) in wanted.items():
        body.node.append(onnx.helper.make_node("Cast", [inner], [f"{name}/step"], to=dtype))
        body.output.append(onnx.helper.make_tensor_value_info(f"{name}/step", dtype, None))
        node.output.append(name)
        for listed in (item for item in node.attribute if item.name.startswith("scan_output_")):
            listed.ints.append(0)
    return list(wanted)


def carried_sequence(layer: str, carried: CarriedState, values: Values) -> Array:
    steps = values[f"{layer}/steps"][..., carried.columns]
    if carried.condition is None:
        return steps
    flags = values[f"{layer}/real"]
    return pack(steps, flags.reshape(*flags.shape[:2], -1)[..., 0] == carried.when)
