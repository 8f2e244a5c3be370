"""Compute a GRU node in int8, as a `Scan` for each direction. ONNX Runtime has no int8 GRU of its own.

Each Scan has the form that the gate reads, in earlier releases too: h is its state, y is its last output, the booleans
that it scans mark the real steps, and its body holds its own weights.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnx_rnn.core.array import Array
from onnx_rnn.edge.smaller.integers import Matrix, Writer
from onnx_rnn.onnx_file.layers import why_no_cell
from onnx_rnn.onnx_file.nodes import (
    INITIAL_H,
    LENGTHS,
    WEIGHTS,
    X,
    activations,
    attribute,
    directions,
    is_reverse,
    optional,
)
from onnx_rnn.recurrence.value import Activation

_FIRST_OPSET = 13
"""From here on, Split, Squeeze and Unsqueeze take their sizes and axes as inputs."""
_ZERO = np.zeros((), np.float32)


def why_no_scan(node: onnx.NodeProto, stored: Collection[str], opset: int) -> str | None:
    """What keeps this GRU node in float32, if anything. `stored` are the tensors that the caller cannot replace."""
    if opset < _FIRST_OPSET:
        return f"an int8 GRU needs opset {_FIRST_OPSET}, and the file has {opset}"
    if (bias := optional(node.input, WEIGHTS["B"])) and bias not in stored:
        return "its bias is not a stored tensor"
    return why_no_cell(node)


def scan_names(node: onnx.NodeProto) -> list[str]:
    """The name of the Scan that computes each direction."""
    name = node.name or "".join(node.output)
    return [f"{name}/forward", f"{name}/backward"] if directions(node) == 2 else [name]


def write_gru(
    out: Writer, node: onnx.NodeProto, kernels: Sequence[Matrix], recurrents: Sequence[Matrix], biases: Array | None
) -> None:
    """Add the nodes that give the GRU's outputs. The weights have an entry for each direction, in ONNX's gate order."""
    x, lengths, has_start = node.input[X], optional(node.input, LENGTHS), bool(optional(node.input, INITIAL_H))
    real = _real_steps(out, x, lengths) if lengths else None
    if real:  # a padding value such as -999 would take the whole range of the 8 bits
        x = out.op("Where", real, x, _ZERO)
    if biases is None:
        biases = np.zeros((len(kernels), 6 * len(recurrents[0].values)), np.float32)
    results, resets_after = [], attribute(node, "linear_before_reset")
    for way, (kernel, recurrent, bias) in enumerate(zip(kernels, recurrents, biases, strict=True)):
        outer, inner = np.split(bias, 2)
        outer = outer if resets_after else outer + inner  # if no gate multiplies a bias, the steps need add none
        for_all_steps = out.op("Add", out.product(x, kernel, f"{node.input[WEIGHTS['W']]}/{way}"), outer)
        results.append(_scan(out, node, way, for_all_steps, real, recurrent, inner if resets_after else None))
    finals, ys = zip(*results, strict=True)
    if name := optional(node.output, 0):
        _stack(out, [out.op("Where", real, y, _ZERO) if real else y for y in ys], 1)
        out.name_last(name)
    if name := optional(node.output, 1):
        final = _stack(out, finals, 0)
        if real and has_start:  # ONNX Runtime gives an empty row zeros, and not its initial state
            out.op("Where", out.op("Gather", real, np.array([0])), final, _ZERO)
        out.name_last(name)


def _real_steps(out: Writer, x: str, lengths: str) -> str:
    """Which steps lie within their row's length, as [time, batch, 1]."""
    times = out.op("Range", np.array(0), out.op("Gather", out.op("Shape", x), np.array(0)), np.array(1))
    ends = out.op("Unsqueeze", out.op("Cast", lengths, to=TensorProto.INT64), np.array([1]))
    return out.op("Less", out.op("Unsqueeze", times, np.array([1, 2])), ends)


def _stack(out: Writer, values: Sequence[str], axis: int) -> str:
    widened = [out.op("Unsqueeze", value, np.array([axis])) for value in values]
    return out.op("Concat", *widened, axis=axis) if len(widened) > 1 else widened[0]


def _scan(
    out: Writer,
    node: onnx.NodeProto,
    way: int,
    from_input: str,
    real: str | None,
    recurrent: Matrix,
    bias: Array | None,
) -> list[str]:
    """One direction's final state and sequence, given the input's part of the gates."""
    width = len(recurrent.values)
    scanned = [*_split(out, from_input, 2 * width, width), *([real] if real else [])]
    start, is_backward = _start(out, node, way, width), int(is_reverse(node, way))
    results = out.node(
        "Scan",
        [start, *scanned],
        2,
        body=_body(Writer(f"{out.prefix}/step{way}"), recurrent, bias, activations(node)[way], is_padded=bool(real)),
        num_scan_inputs=len(scanned),
        scan_input_directions=[is_backward] * len(scanned),
        scan_output_directions=[is_backward],
    )
    out.nodes[-1].name = scan_names(node)[way]
    return results


def _start(out: Writer, node: onnx.NodeProto, way: int, width: int) -> str:
    if given := optional(node.input, INITIAL_H):
        return out.op("Gather", given, np.array(way))
    batch = out.op("Gather", out.op("Shape", node.input[X]), np.array([1]))
    return out.op("ConstantOfShape", out.op("Concat", batch, np.array([width]), axis=0))


def _split(out: Writer, value: str, *widths: int) -> list[str]:
    return out.node("Split", [value, np.array(widths)], len(widths), axis=-1)


def _body(
    step: Writer, recurrent: Matrix, bias: Array | None, used: Sequence[Activation], is_padded: bool
) -> onnx.GraphProto:
    def matrix(name: str, columns: int, dtype: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, dtype, [None, columns])

    width = len(recurrent.values)
    h, for_gates, for_candidate, real = (f"{step.prefix}/{name}" for name in ("h", "gates", "candidate", "real"))
    inputs = [matrix(h, width), matrix(for_gates, 2 * width), matrix(for_candidate, width)]
    new = _next_state(step, h, for_gates, for_candidate, recurrent, bias, used)
    if is_padded:
        inputs.append(matrix(real, 1, TensorProto.BOOL))
        new = step.op("Where", real, new, h)
    outputs = [matrix(new, width), matrix(step.op("Identity", new), width)]
    tensors = [numpy_helper.from_array(array, name) for name, array in step.tensors.items()]
    return helper.make_graph(step.nodes, "step", inputs, outputs, tensors)


def _next_state(
    step: Writer,
    h: str,
    for_gates: str,
    for_candidate: str,
    recurrent: Matrix,
    bias: Array | None,
    used: Sequence[Activation],
) -> str:
    """With a `bias`, the reset gate comes after the product, and one product serves all gates. Otherwise before."""
    op, width, stored_as = step.op, len(recurrent.values), f"{step.prefix}/R"

    def gates(from_state: str) -> list[str]:
        return _split(step, _activate(step, used[0], op("Add", for_gates, from_state)), width, width)

    if bias is None:
        update, reset = gates(step.product(h, recurrent.columns(slice(2 * width)), f"{stored_as}/gates"))
        from_state = step.product(op("Mul", reset, h), recurrent.columns(slice(2 * width, None)), stored_as)
    else:
        of_gates, of_candidate = _split(step, op("Add", step.product(h, recurrent, stored_as), bias), 2 * width, width)
        update, reset = gates(of_gates)
        from_state = op("Mul", reset, of_candidate)
    candidate = _activate(step, used[1], op("Add", for_candidate, from_state))
    return op("Add", candidate, op("Mul", update, op("Sub", h, candidate)))


def _activate(step: Writer, activation: Activation, x: str) -> str:
    """Affine and ScaledTanh are no ops of ONNX, and the others are."""
    given = {key: value for key in ("alpha", "beta") if (value := getattr(activation, key)) is not None}
    alpha, beta = (np.array(given.get(key, 0), np.float32) for key in ("alpha", "beta"))
    match activation.name:
        case "Affine":
            return step.op("Add", step.op("Mul", x, alpha), beta)
        case "ScaledTanh":
            return step.op("Mul", step.op("Tanh", step.op("Mul", x, beta)), alpha)
    return step.op(activation.name, x, **given)
