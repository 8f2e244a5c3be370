"""Do in one op what a step does to each gate apart."""

from __future__ import annotations

from itertools import accumulate

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of, is_used, remove_unused, replace
from onnx_rnn.onnx_graph.passes.rules import again, has_one_reader, only_for, operand
from onnx_rnn.onnx_graph.passes.slices import cuts_of
from onnx_rnn.onnx_graph.sizes import Sizes

_OF_GATES = ("Sigmoid", "HardSigmoid")


def join_slices(body: ir.Graph, sizes: Sizes) -> None:
    """Write Slices that between them take each column of a matrix once as one Split."""
    for whole in dict.fromkeys(operand(node) for node in body if node.op_type == "Slice"):
        if not (shape := sizes.shape(whole)) or not (width := shape[-1].fixed):
            continue
        cutting = (node for node in whole.consumers() if node.op_type == "Slice" and node.graph is body)
        parts = {
            range(width)[cuts[0][0] : cuts[0][1]]: node
            for node in cutting
            if (cuts := cuts_of(node, sizes)) and [cut[2:] for cut in cuts] == [(len(shape) - 1, 1)]
        }
        ordered = sorted(filter(None, parts), key=lambda part: part.start)
        if len(ordered) > 1 and [column for part in ordered for column in part] == list(range(width)):
            split = Builder(body).node("Split", [whole, list(map(len, ordered))], len(ordered), axis=-1)
            for part, output in zip(ordered, split.outputs, strict=True):
                replace(parts[part].outputs[0], output)
    remove_unused(body)


def add_before_splitting(body: ir.Graph, sizes: Sizes) -> None:
    """Write `Split(v)[k] + bias`, such as a forget bias, as `Split(v + biases)[k]`. A sum can then take it in."""
    for split, widths in _column_splits(body, sizes):
        adds = [_sole_reader(part, "Add") for part in split.outputs]
        biases = [
            constant_of(add.inputs[1]) if add and add.inputs[0] is part else None
            for add, part in zip(adds, split.outputs, strict=True)
        ]
        moved = {k: bias for k, bias in enumerate(biases) if bias is not None and bias.shape in ((), (widths[k],))}
        if not moved or sizes.facts(split.inputs[0]).dtype != ir.DataType.FLOAT:
            continue
        joined = np.concatenate([np.broadcast_to(moved.get(k, np.float32(0)), width) for k, width in enumerate(widths)])
        builder = Builder(body)
        parts = _split_like(split, builder.op("Add", split.inputs[0], joined), builder)
        for place, (old, new) in enumerate(zip(split.outputs, parts, strict=True)):
            replace(add.outputs[0] if place in moved and (add := adds[place]) else old, new)
    remove_unused(body)


def fuse_gates(body: ir.Graph, sizes: Sizes) -> None:
    """Write `Sigmoid(Split(v)[k])` for three or more k as `Split(Sigmoid(v))[k]`. The other part is sliced from v."""
    for split, widths in _column_splits(body, sizes):
        readers = [_sole_reader(part, *_OF_GATES) for part in split.outputs]
        gates = [reader for reader in readers if reader]
        others = [place for place, part in enumerate(split.outputs) if not readers[place] and is_used(part)]
        if len(gates) <= 1 + len(others) or len({(one.op_type, repr(dict(one.attributes))) for one in gates}) > 1:
            continue
        builder, edges = Builder(body), [0, *accumulate(widths)]
        for reader, new in zip(
            readers, _split_like(split, again(builder, gates[0], split.inputs[:1]), builder), strict=True
        ):
            if reader:
                replace(reader.outputs[0], new)
        for place in others:
            replace(
                split.outputs[place], builder.op("Slice", split.inputs[0], [edges[place]], [edges[place + 1]], [-1])
            )
    remove_unused(body)


def as_gemm(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write `h @ r + v` as one Gemm. It applies to matrices of floats, if v has the shape of the product."""
    for place in (0, 1) if node.op_type == "Add" else ():
        times, added = only_for(node.inputs[place], "MatMul"), node.inputs[1 - place]
        facts = sizes.facts(node.inputs[place])
        are_matrices = times and all(sizes.rank(value) == 2 for value in times.inputs)
        if times and are_matrices and facts.dtype == ir.DataType.FLOAT and sizes.shape(added) == facts.shape:
            return builder.op("Gemm", *times.inputs, added)
    return None


def _column_splits(body: ir.Graph, sizes: Sizes) -> list[tuple[ir.Node, list[int]]]:
    """Each Split along the last axis, with the widths of its parts."""
    found = []
    for node in (node for node in body if node.op_type == "Split"):
        shapes = [sizes.shape(part) or () for part in node.outputs]
        widths = [width for shape in shapes if shape and (width := shape[-1].fixed)]
        if len(widths) == len(shapes) and node.attributes.get_int("axis", 0) in (-1, len(shapes[0]) - 1):
            found.append((node, widths))
    return found


def _split_like(split: ir.Node, whole: ir.Value, builder: Builder) -> list[ir.Value]:
    return list(builder.node("Split", [whole, *split.inputs[1:]], len(split.outputs), **split.attributes).outputs)


def _sole_reader(value: ir.Value, *ops: str) -> ir.Node | None:
    readers = value.consumers() if has_one_reader(value) else ()
    return next((node for node in readers if node.op_type in ops and node.graph is value.graph), None)
