"""What a rule is, how rules are run, and the questions that they ask about nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations, product

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of, is_used, remove_unused, replace, subgraphs
from onnx_rnn.onnx_graph.sizes import ONE, Sizes

Rule = Callable[[ir.Node, Builder, Sizes], ir.Value | None]
"""Returns a cheaper value to replace the node's first output, or None if the rule does not apply.

A rule adds its new nodes with the builder. It must not change an existing node, since `Sizes` caches its answers.
"""
Pass = Callable[[ir.Graph, Sizes], None]
"""Edits a whole graph in place."""
ELEMENTWISE = frozenset(
    """
    Abs Acos Add And Asin Atan Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow
    PRelu Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where
    Xor
    """.split()  # noqa: SIM905
)
RANDOM_OPS = ("Random", "Multinomial", "Bernoulli", "Dropout")
"""How the name of each op starts that may draw random numbers."""
_ALONG_AXES = ("MatMul", "Softmax", "LogSoftmax", "Concat", "LayerNormalization")
REARRANGING = (
    *("Cast", "Expand", "Gather", "Identity", "Reshape", "Slice"),
    *("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)


def sweep(*rules: Rule) -> Pass:
    """A pass that visits each node of the main graph once, in order, and uses the first rule that applies to it."""
    return partial(_apply, rules)


def _apply(rules: Sequence[Rule], graph: ir.Graph, sizes: Sizes) -> None:
    for node in list(graph):
        if node.graph is None or not is_used(node.outputs[0]):
            continue
        builder = Builder.beside(graph, node)
        for rule in rules:
            if (cheaper := rule(node, builder, sizes)) is not None:
                replace(node.outputs[0], cheaper)
                _discard(graph, node)
                break
    remove_unused(graph)


def _discard(graph: ir.Graph, node: ir.Node) -> None:
    """Remove a replaced node and all that only it needed, so that the next rule counts readers correctly."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node.graph is graph and not subgraphs(node) and not any(map(is_used, node.outputs)):
            pending += node.predecessors()
            graph.remove(node, safe=True)


def made_by(value: ir.Value | None, *ops: str) -> ir.Node | None:
    """The node that produces the value, if it is one of `ops`."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in ops else None


def only_for(value: ir.Value | None, *ops: str) -> ir.Node | None:
    """Like `made_by`, but only if the value has one reader. Replacing that reader then removes the node too."""
    return made_by(value, *ops) if value and has_one_reader(value) else None


def has_one_reader(value: ir.Value) -> bool:
    return len(value.consumers()) + value.is_graph_output() == 1


def operand(node: ir.Node, position: int = 0) -> ir.Value:
    value = node.inputs[position]
    assert value is not None
    return value


def optional(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def again(builder: Builder, node: ir.Node, inputs: Sequence[ir.Value | None], **changes: object) -> ir.Value:
    """Copy the node, with the same name but other inputs, and with `changes` made to its attributes."""
    copy = builder.node(node.op_type, inputs, 1, **{**node.attributes, **changes})
    copy.name, copy.domain = node.name, node.domain
    return copy.outputs[0]


def axes_of(node: ir.Node, rank: int) -> list[int] | None:
    """The sorted axes of a Squeeze, an Unsqueeze or a reduction, whether an attribute or an input gives them."""
    given = constant_of(optional(node, 1))
    axes = node.attributes.get_ints("axes") if given is None else given.ravel().tolist()
    return sorted(axis % rank for axis in axes) if axes and rank else None


def index_of(node: ir.Node, sizes: Sizes) -> tuple[int, int] | None:
    """The axis and the index, if the node is a Gather of one constant position."""
    if node.op_type != "Gather" or (index := constant_of(node.inputs[1])) is None or index.ndim:
        return None
    rank = sizes.rank(node.inputs[0])
    return (node.attributes.get_int("axis", 0) % rank, int(index)) if rank else None


def is_filled_with(value: ir.Value, number: int) -> bool:
    """Whether every element is known to equal `number`, whatever the shape. Only 0 and 1 survive every Cast."""
    while node := made_by(value, *REARRANGING):
        value = operand(node)
    if node := made_by(value, "ConstantOfShape"):
        filling = node.attributes.get_tensor("value")
        return bool((0 if filling is None else filling.numpy().item()) == number)
    if number == 0 and (node := made_by(value, "Mul")) and (flags := made_by(node.inputs[1], "Cast")):
        return bool(made_by(flags.inputs[0], "Not")) and is_filled_with(operand(node), 0)  # half of tf2onnx's Select
    array = constant_of(value)
    return array is not None and bool((array == number).all())


def as_choice(value: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value] | None:
    """The condition and the two sides of a Where, which tf2onnx often writes as `cast(c) * a + b * cast(not c)`."""
    if where := made_by(value, "Where"):
        return operand(where), operand(where, 1), operand(where, 2)
    add = made_by(value, "Add")
    for one, other in permutations(map(_flagged, add.inputs if add else ()), 2):
        for (condition, chosen), (opposite, otherwise) in product(one, other):
            if (negation := made_by(opposite, "Not")) and negation.inputs[0] is condition:
                return condition, chosen, otherwise
    return None


def _flagged(value: ir.Value | None) -> list[tuple[ir.Value, ir.Value]]:
    """Each way to read the value as `cast(c) * a`."""
    factors = permutations(times.inputs) if (times := made_by(value, "Mul")) else ()
    return [(operand(cast), other) for flag, other in factors if other and (cast := made_by(flag, "Cast"))]


def is_embedding(node: ir.Node, sizes: Sizes) -> bool:
    is_lookup = node.op_type == "Gather" and node.attributes.get_int("axis", 0) == 0
    return is_lookup and operand(node).is_initializer() and sizes.rank(node.inputs[0]) == 2


def mixed_axes(node: ir.Node, sizes: Sizes) -> set[int] | None:
    """The axes along which one position of the input affects another position of the output.

    That is none for an elementwise op, and the last one for a product with a constant matrix. The result is None for an
    op that is unknown here, or that adds, drops or moves axes.
    """
    op = node.op_type
    if len(node.outputs) > 1 or not (op in ELEMENTWISE or op in _ALONG_AXES or op.startswith("Reduce")):
        return None
    rank = sizes.rank(node.outputs[0])
    if not rank or any(value and sizes.rank(value) is None for value in node.inputs):
        return None
    if op in ELEMENTWISE:
        return set()
    if op == "MatMul":
        return {rank - 1} if operand(node, 1).is_initializer() and sizes.rank(node.inputs[1]) == 2 else None
    if op.startswith("Reduce"):
        axes = axes_of(node, rank) if node.attributes.get_int("keepdims", 1) else None
        return set(axes) if axes else None
    axis = node.attributes.get_int("axis", -1) % rank
    return set(range(axis, rank)) if op == "LayerNormalization" else {axis}


def is_along_features(node: ir.Node, sizes: Sizes) -> bool:
    """Whether the op works on each vector of the last axis by itself."""
    mixed = mixed_axes(node, sizes)
    return mixed is not None and mixed <= {(sizes.rank(node.outputs[0]) or 0) - 1}


def is_parameter(node: ir.Node, position: int, sizes: Sizes) -> bool:
    """Whether an input is the same at every row and step, like a weight or a bias. For ops with `mixed_axes`."""
    value = node.inputs[position]
    if value is None or (position > 0 and (node.op_type == "MatMul" or node.op_type.startswith("Reduce"))):
        return True
    shape = sizes.shape(value)
    is_vector = shape is not None and all(size == ONE for size in shape[:-1])
    return is_vector and value.is_initializer() and node.op_type != "Concat"


def sequence_inputs(node: ir.Node, sizes: Sizes) -> dict[int, ir.Value]:
    """The inputs that have batch and time axes, by position. For embeddings and ops with `mixed_axes`."""
    if is_embedding(node, sizes):
        return {1: operand(node, 1)}
    return {i: operand(node, i) for i in range(len(node.inputs)) if not is_parameter(node, i, sizes)}
