"""Replace a loop of an ONNX graph by stand-ins for its cells, and by plain ops for whatever else it computes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace as changed

import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.devices import on_the_cpu
from onnx_rnn.from_tensorflow.graph.taps import LoopTap
from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch
from onnx_rnn.from_tensorflow.lift.findings import Findings
from onnx_rnn.from_tensorflow.lift.graph import settle_recurrences
from onnx_rnn.from_tensorflow.lift.loops import lift_loop
from onnx_rnn.from_tensorflow.onnx_loops.steps import SCOPE, Translator
from onnx_rnn.from_tensorflow.releases import import_tested
from onnx_rnn.from_tensorflow.to_onnx.plain_ops import LAST_OPSET_OF_TF2ONNX, convert_plain_ops
from onnx_rnn.onnx_file.file import CarriedState
from onnx_rnn.onnx_graph.builder import Builder, constant_of, replace
from onnx_rnn.onnx_graph.counted_loops import CountedLoop, NotCounted
from onnx_rnn.onnx_graph.sites import sites
from onnx_rnn.onnx_graph.sizes import Sizes


def lift_onnx_loop(
    counted: CountedLoop, builder: Builder, sizes: Sizes, new_name: Callable[[str], str]
) -> dict[str, CarriedState]:
    """Leave the loop unused, and return where it holds each recurrence's output. Raises NotCounted if it stays.

    A recurrence is named after the builder's scope.
    """
    import_tested("tensorflow")
    translator, findings = Translator(counted, sizes), Findings(Notes())
    try:
        with on_the_cpu():
            lift_loop(translator.graph, translator.loop(), findings)
            settle_recurrences(translator.graph)
            piece = convert_plain_ops(translator.graph, min(sizes.opset, LAST_OPSET_OF_TF2ONNX))
    except NoMatch as failure:
        raise NotCounted(str(failure) or "it is not a standard recurrence") from failure
    except RefusedError as failure:
        raise NotCounted(f"its step cannot be followed ({brief(failure, 120)})") from failure
    names = {name: new_name(builder.scope + name.removeprefix(SCOPE)) for name in sorted(findings.names)}
    for site in sites(piece):
        site.node.meta["recurrence"] = changed(
            site.recurrence, name=names[site.recurrence.name], origin=counted.node.op_type
        )
    _splice(piece, translator, builder)
    taps = (tap for tap in findings.taps if isinstance(tap, LoopTap))
    return {names[tap.name]: found for tap in taps if (found := _carried_state(tap, counted, translator, sizes))}


def _splice(piece: ir.Graph, translator: Translator, builder: Builder) -> None:
    """Move the piece's nodes into the builder's graph, in place of the loop."""
    results, nodes = list(piece.outputs), list(piece)
    outside = dict(zip(piece.inputs, translator.inputs, strict=True))
    outside |= {
        value: builder.constant(array)
        for value in piece.initializers.values()
        if (array := constant_of(value)) is not None
    }
    piece.outputs.clear()
    for inner, outer in outside.items():
        inner.replace_all_uses_with(outer)
    piece.remove(nodes)
    for node in nodes:
        node.name = f"{builder.scope}/{node.op_type}"
    builder.graph.extend(nodes)
    for old, new in zip(translator.results, results, strict=True):
        replace(old, outside.get(new, new))


def _carried_state(tap: LoopTap, counted: CountedLoop, translator: Translator, sizes: Sizes) -> CarriedState | None:
    state = translator.states[tap.merge]
    if sizes.rank(state.initial) != 2:
        return None
    found = CarriedState(counted.node.name or "", state.following.name or "", tap.columns)
    if tap.selection is None:
        return found
    return changed(found, condition=translator.conditions[tap.selection.node].name, when=tap.selection.when)
