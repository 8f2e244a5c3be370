"""Rewrite the ops that tf2onnx or ONNX Runtime lack or get wrong. The rules are in `rules/`."""

from __future__ import annotations

from onnx_rnn.from_tensorflow.graph.folding import fold_constants
from onnx_rnn.from_tensorflow.graph.graph import Graph
from onnx_rnn.from_tensorflow.lift.tidy import tidy
from onnx_rnn.from_tensorflow.to_onnx.audio import lower_audio_ops
from onnx_rnn.from_tensorflow.to_onnx.complex_numbers import lower_complex_numbers
from onnx_rnn.from_tensorflow.to_onnx.rules import (
    angles,
    arithmetic,
    ctc,
    diagonals,
    images,
    movement,
    probabilities,
    ragged,
    reductions,
    segments,
    slices,
    sparse,
    windows,
)
from onnx_rnn.from_tensorflow.to_onnx.rules.integer_types import widen_integers
from onnx_rnn.from_tensorflow.to_onnx.rules.rule import apply_rules

_KINDS = (
    angles,
    arithmetic,
    ctc,
    diagonals,
    images,
    movement,
    probabilities,
    ragged,
    reductions,
    segments,
    slices,
    sparse,
    windows,
)
_RULES = {op: rule for kind in _KINDS for op, rule in kind.RULES.items()}


def lower_ops(graph: Graph) -> None:
    """Each step may use the ops that a later one rewrites."""
    before = {node.name: node.op for node in graph}
    lower_audio_ops(graph)
    lower_complex_numbers(graph)
    probabilities.sharpen_sigmoids(graph)
    segments.fix_bin_counts(graph)
    slices.gather_computed_positions(graph)
    apply_rules(graph, slices.EARLY_RULES | windows.EARLY_RULES)
    apply_rules(graph, _RULES)
    widen_integers(graph)
    apply_rules(graph, arithmetic.BASIC_RULES | movement.BASIC_RULES | reductions.BASIC_RULES)
    if {node.name: node.op for node in graph} != before:
        for node in graph:
            node.controls = []
        tidy(graph)
        fold_constants(graph)
