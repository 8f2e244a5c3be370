"""Say where in the TFLite file each lifted loop or unrolled cell is. The values there come from LiteRT alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx_rnn.from_tensorflow.graph.graph import Graph, node_of
from onnx_rnn.from_tensorflow.graph.taps import LoopTap, StepsTap, Tap
from onnx_rnn.from_tflite.original.sequences import Place
from onnx_rnn.from_tflite.translation.graphs import Origins


def places_of(taps: Sequence[Tap], graph: Graph, origins: Origins) -> Iterator[Place]:
    """`graph` is the translation before lifting. A layer is left out if its tensors are not the file's own."""
    for tap in taps:
        if isinstance(tap, LoopTap):
            outputs, columns = [graph.next_value(graph.nodes[tap.merge])], tap.columns
            selections = [tap.selection] if tap.selection else []
        elif isinstance(tap, StepsTap) and all(node_of(tensor) in graph.nodes for tensor in tap.steps):
            outputs, columns, selections = list(tap.steps), slice(None), list(tap.selections)
        else:
            continue
        tests = [graph.nodes[selection.node].inputs[0] for selection in selections]
        found = [origins.get(graph.origin(tensor)) for tensor in (*outputs, *tests)]
        if all(found):
            (subgraph, *_), tensors = zip(*filter(None, found), strict=True)
            when = selections[0].when if selections else True
            yield Place(tap.name, subgraph, tensors[: len(outputs)], columns, tensors[len(outputs) :], when)
