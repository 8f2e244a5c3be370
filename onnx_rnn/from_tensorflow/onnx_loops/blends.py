"""Read `m * new + (1 - m) * old`, which is how PyTorch code skips padding, as a choice."""

from __future__ import annotations

from itertools import permutations, product

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import constant_of
from onnx_rnn.onnx_graph.counted_loops import CountedLoop
from onnx_rnn.onnx_graph.passes.rules import REARRANGING, made_by, operand
from onnx_rnn.onnx_graph.sizes import Sizes


def as_blend(value: ir.Value, loop: CountedLoop, sizes: Sizes) -> tuple[ir.Value, ir.Value, ir.Value] | None:
    """m, new and old. It applies only if m is made from booleans, since any other may lie between 0 and 1."""
    for one, other in _sides(value, "Add"):
        for (flags, chosen), (opposite, otherwise) in product(_sides(one, "Mul"), _sides(other, "Mul")):
            if _is_one_minus(opposite, flags) and _holds_booleans(flags, loop, sizes):
                return flags, chosen, otherwise
    return None


def _sides(value: ir.Value, op: str) -> list[tuple[ir.Value, ir.Value]]:
    """The operands of the op that makes the value, in both orders."""
    return list(permutations((operand(node), operand(node, 1)), 2)) if (node := made_by(value, op)) else []


def _is_one_minus(value: ir.Value, flags: ir.Value) -> bool:
    if node := made_by(value, "Sub"):
        return node.inputs[1] is flags and _is_one(operand(node))
    negations = ((made_by(negated, "Neg"), added) for negated, added in _sides(value, "Add"))
    return any(node and node.inputs[0] is flags and _is_one(added) for node, added in negations)


def _is_one(value: ir.Value) -> bool:
    array = constant_of(value)
    return array is not None and array.size == 1 and array.ndim < 2 and array.item() == 1


def _holds_booleans(value: ir.Value, loop: CountedLoop, sizes: Sizes) -> bool:
    while sizes.facts(value).dtype != ir.DataType.BOOL:
        if node := made_by(value, *REARRANGING):
            value = operand(node)
        elif value in loop.read or value in loop.invariants:
            value = loop.read[value].value if value in loop.read else loop.invariants[value]
        else:
            return False
    return True
