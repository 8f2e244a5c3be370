"""Make LiteRT give the sequence of each recurrent layer, so that layers can be compared as well as outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.from_tflite.file.fused import FusedLayer, fused_layers
from onnx_rnn.from_tflite.file.subgraphs import Operator, Subgraph, callees
from onnx_rnn.gate.layers.sequences import pack

Values = Mapping[int, Array]
Reader = Callable[[Values], Array]
"""From the first subgraph's outputs, a layer's sequence in the form that a reference holds."""


@dataclass(frozen=True)
class Place:
    """Where a layer that is not a fused op has its outputs."""

    name: str
    subgraph: int
    """The body of its loop, or 0 if it is unrolled."""
    outputs: Sequence[int]
    """One tensor for a loop, and otherwise one for each step."""
    columns: slice
    tests: Sequence[int]
    """Likewise, the conditions that equal `when` at real steps. There are none if no step is padding."""
    when: bool


def reveal_layers(main: Subgraph, places: Sequence[Place]) -> dict[str, Reader]:
    """Add what is needed to the outputs. Returns how to read each layer from those."""
    readers: dict[str, Reader] = {}
    for layer in fused_layers(main):
        main.outputs += layer.op.outputs
        readers[layer.name] = partial(_of_fused, layer)
    for place in places:
        if not place.subgraph:
            main.outputs += [*place.outputs, *place.tests]
            readers[place.name] = partial(_of_steps, place)
            continue
        body = Subgraph(main.model, place.subgraph)
        loops = [op for op in main.with_kind("WHILE") if place.subgraph in callees(op)]
        is_state = place.outputs[0] in body.outputs and len(body.shape(place.outputs[0])) <= 2
        if len(loops) == 1 and is_state and _has_own_condition(main, loops[0]):
            final = loops[0].outputs[body.outputs.index(place.outputs[0])]
            collected = [_collect(main, loops[0], tensor) for tensor in (*place.outputs, *place.tests)]
            main.outputs += [final, *collected]
            readers[place.name] = partial(_of_loop, place, final, collected)
    return readers


def _has_own_condition(main: Subgraph, loop: Operator) -> bool:
    return sum(callees(loop)[0] in callees(op) for graph in main.reachable() for op in graph.ops) == 1


def _collect(main: Subgraph, loop: Operator, tensor: int) -> int:
    """Carry a vector through the loop. It starts as one zero, and gets each iteration's values of `tensor` appended."""
    condition, body = (Subgraph(main.model, index) for index in callees(loop))
    loop.inputs.append(main.add_constant(np.zeros(1, np.float32)))
    loop.outputs.append(main.add_tensor("float32", [1]))
    for graph in (condition, body):
        graph.inputs.append(graph.add_tensor("float32", [1]))
    floats = body.add_op(None, "CAST", [tensor], body.add_tensor("float32"))
    flat = body.add_op(
        None, "RESHAPE", [floats, body.add_constant(np.array([-1], np.int32))], body.add_tensor("float32")
    )
    joined = body.add_tensor("float32", [1])
    body.outputs.append(body.add_op(None, "CONCATENATION", [body.inputs[-1], flat], joined, "ConcatenationOptions"))
    return int(loop.outputs[-1])


def _of_fused(layer: FusedLayer, values: Values) -> Array:
    options = layer.op.builtinOptions
    if getattr(options, "mergeOutputs", False):
        y = np.split(values[layer.op.outputs[0]], [layer.first_width], 2)[layer.is_backward]
    else:
        y = values[layer.op.outputs[layer.is_backward]]
    y = y if options.timeMajor else y.swapaxes(0, 1)
    return y[::-1] if layer.is_backward else y


def _of_steps(place: Place, values: Values) -> Array:
    y, *tests = (np.stack([values[tensor] for tensor in group]) for group in (place.outputs, place.tests) if group)
    return _real_steps(place, y, tests)


def _of_loop(place: Place, final: int, collected: Sequence[int], values: Values) -> Array:
    y, *tests = (values[tensor][1:] for tensor in collected)
    return _real_steps(place, y.reshape(-1, *values[final].shape), tests)


def _real_steps(place: Place, y: Array, tests: Sequence[Array]) -> Array:
    y = y[:, :, place.columns]
    return pack(y, tests[0].reshape(*y.shape[:2], -1)[:, :, 0].astype(bool) == place.when) if tests and y.size else y
