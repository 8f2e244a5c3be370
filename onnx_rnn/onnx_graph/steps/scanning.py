"""Write a Loop that runs once for each step of a sequence as a Scan, which needs no counter, test or Gather."""

from __future__ import annotations

from functools import partial

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, is_used, remove_unused, replace
from onnx_rnn.onnx_graph.counted_loops import CountedLoop, NotCounted, counted_loop
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS
from onnx_rnn.onnx_graph.passes.rules import is_filled_with, made_by, operand
from onnx_rnn.onnx_graph.sizes import Facts, Size, Sizes, product

_ZERO, _ONE = np.asarray(0, np.int32), np.asarray(1, np.int32)


def loop_as_scan(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Node | None:
    """Replace the Loop, and return the Scan. None if it reads no sequence, may run for no step, or grows a state."""
    try:
        loop = counted_loop(node, builder, sizes)
    except NotCounted:
        return None
    reads = [one for counter in loop.counters for one in counter.consumers() if _reads_its_step(one, loop, sizes)]
    if any(along.value.producer() is not node for _, along in loop.written):  # it appends to a list
        return None
    if not reads or not all(_is_never_empty(one, sizes) for one in reads) or not _keeps_shapes(loop, sizes):
        return None
    count = builder.op("Min", *loop.limits) if loop.limits[1:] else loop.limits[0]
    numbers = builder.op("Range", _ZERO, count, _ONE)
    for inner, outer in loop.invariants.items():
        replace(inner, outer)
    scanned = {element_for(one.outputs[0], sizes): _sequence(one, count, builder, sizes) for one in reads}
    stacks = _stacks(loop, numbers, builder)
    _return(loop.body, [*(state.following for state in loop.states), *stacks.values()])
    for counter in filter(is_used, loop.counters):
        scanned[element_for(counter, sizes)] = _values_of(counter, loop, numbers, builder)
    loop.body.inputs.clear()
    loop.body.inputs.extend([*(state.current for state in loop.states), *scanned])
    inputs = [*(state.initial for state in loop.states), *scanned.values()]
    scan = builder.node("Scan", inputs, len(loop.body.outputs), body=loop.body, num_scan_inputs=len(scanned))
    del node.attributes["body"]
    scan.name = node.name
    scan.meta.update(node.meta)
    _record_results(scan, len(loop.states), sizes.shape(numbers) or (), sizes)
    for old, new in zip([*(state.final for state in loop.states), *stacks], scan.outputs, strict=True):
        replace(old, new)
    _skip_placing(numbers, count, sizes)
    return scan


def element_for(old: ir.Value, sizes: Sizes) -> ir.Value:
    """A new input for a body, which takes the place of one of its values."""
    facts = sizes.facts(old)
    new = ir.Value(name="element", type=ir.TensorType(facts.dtype) if facts.dtype else old.type)
    new.shape = None if facts.shape is None else ir.Shape([size.fixed for size in facts.shape])
    sizes.assume(new, Facts(facts.dtype, facts.shape))
    replace(old, new)
    return new


def _reads_its_step(node: ir.Node, loop: CountedLoop, sizes: Sizes) -> bool:
    if node.op_type != "Gather" or node.graph is not loop.body or loop.counters.get(operand(node, 1)) != 0:
        return False
    return operand(node).graph is not loop.body and bool(sizes.shape(node.inputs[0])) and not operand(node, 1).shape


def _is_never_empty(read: ir.Node, sizes: Sizes) -> bool:
    """A Scan fails on no steps. The length must be an input's, or one that a convolution or a pooling gives."""
    length, graph = (sizes.shape(read.inputs[0]) or ())[read.attributes.get_int("axis", 0)], operand(read).graph
    unknown = set(length.symbols) - sizes.input_symbols
    for node in graph if isinstance(graph, ir.Graph) else ():
        if unknown and node.op_type.endswith(("Conv", "Pool")) and read.inputs[0] in _downstream(node):
            unknown -= set(product((sizes.shape(node.outputs[0]) or ())[2:]).symbols) - _symbols(node.inputs[0], sizes)
    return length.factor > 0 and not unknown


def _symbols(value: ir.Value | None, sizes: Sizes) -> set[str]:
    return set(product(sizes.shape(value) or ()).symbols)


def _downstream(node: ir.Node) -> set[ir.Value]:
    pending, seen = list(node.outputs), set[ir.Value]()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            pending += [output for reader in value.consumers() for output in reader.outputs]
    return seen


def _keeps_shapes(loop: CountedLoop, sizes: Sizes) -> bool:
    for inner, outer in [*loop.invariants.items(), *((state.current, state.initial) for state in loop.states)]:
        sizes.assume(inner, Facts(sizes.facts(outer).dtype, sizes.shape(outer)))
    known = [(sizes.shape(state.initial), sizes.shape(state.following)) for state in loop.states]
    has_ranks = all(sizes.shape(element) is not None for element, _ in loop.written)
    return has_ranks and all(before is not None and before == after for before, after in known)


def _sequence(read: ir.Node, count: ir.Value, builder: Builder, sizes: Sizes) -> ir.Value:
    """What the Gather picks from, with the steps first, and cut to those that the loop reads."""
    sequence, shape = operand(read), sizes.shape(read.inputs[0]) or ()
    if axis := read.attributes.get_int("axis", 0) % len(shape):
        sequence = builder.op("Transpose", sequence, perm=[axis, *(i for i in range(len(shape)) if i != axis)])
    if (content := sizes.facts(count).content) is not None and content.item() == shape[axis]:
        return sequence
    return builder.op("Slice", sequence, _ZERO[None], builder.op("Unsqueeze", count, [0]), _ZERO[None])


def _stacks(loop: CountedLoop, numbers: ir.Value, builder: Builder) -> dict[ir.Value, ir.Value]:
    """Each stacked result that the body must still give, with its element. A counter's values are known outside."""
    stacks = {}
    for element, along in (pair for pair in loop.written if is_used(pair[1].value)):
        source = operand(copy) if (copy := made_by(element, "Identity")) else element
        if source in loop.counters:
            replace(along.value, _values_of(source, loop, numbers, builder))
        else:
            stacks[along.value] = element
    return stacks


def _values_of(counter: ir.Value, loop: CountedLoop, numbers: ir.Value, builder: Builder) -> ir.Value:
    start = loop.counters[counter]
    values = builder.op("Add", numbers, np.asarray(start, np.int32)) if start else numbers
    return values if counter.dtype == ir.DataType.INT32 else builder.op("Cast", values, to=counter.dtype)


def _return(body: ir.Graph, results: list[ir.Value]) -> None:
    body.outputs.clear()
    body.outputs.extend(results)
    remove_unused(body)


def _record_results(scan: ir.Node, carried: int, steps: tuple[Size, ...], sizes: Sizes) -> None:
    results = map(sizes.facts, scan.attributes["body"].as_graph().outputs)
    for place, (output, facts) in enumerate(zip(scan.outputs, results, strict=True)):
        sizes.assume(output, Facts(facts.dtype, (*(steps if place >= carried else ()), *(facts.shape or ()))))


def _skip_placing(numbers: ir.Value, count: ir.Value, sizes: Sizes) -> None:
    """To put each step's result at its own number, in an array of as many places, changes nothing."""
    for largest in (node for node in numbers.consumers() if node.op_type == "ReduceMax"):
        for add in (node for node in largest.outputs[0].consumers() if node.op_type == "Add"):
            if is_filled_with(operand(add, 1), 1):
                replace(add.outputs[0], count)
    is_numbers = partial(_is_view_of, numbers)
    for node in (node for node in numbers.graph or () if node.op_type == "ScatterND" and is_numbers(operand(node, 1))):
        shape = sizes.shape(node.inputs[0])
        if shape and shape[:1] == sizes.shape(numbers) and node.attributes.get_string("reduction", "none") == "none":
            replace(node.outputs[0], operand(node, 2))


def _is_view_of(numbers: ir.Value, places: ir.Value) -> bool:
    while view := made_by(places, "Cast", *VIEWS):
        places = operand(view)
    return places is numbers
