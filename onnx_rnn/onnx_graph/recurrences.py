"""Replace each stand-in by a recurrent node, which two directions may share, or by a Scan."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, remove_unused
from onnx_rnn.onnx_graph.directions import absorb_reversal, partner
from onnx_rnn.onnx_graph.nodes import write_node
from onnx_rnn.onnx_graph.scan import write_scan
from onnx_rnn.onnx_graph.sites import sites
from onnx_rnn.onnx_graph.views import simplify_views


def write_recurrences(graph: ir.Graph) -> None:
    builder = Builder(graph)
    for site in sites(graph):  # in order, so that each layer of a stack sees the reversal that the last one left
        while absorb_reversal(builder, site):
            pass
    simplify_views(graph)
    remove_unused(graph)
    waiting = sites(graph)
    while waiting:
        site = waiting.pop(0)
        if site.recurrence.cell.obstacle:
            write_scan(graph, site)
        elif other := partner(site, waiting):
            waiting.remove(other)
            write_node(graph, [other, site] if site.recurrence.reverse else [site, other])
        else:
            write_node(graph, [site])
