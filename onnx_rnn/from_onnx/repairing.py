"""Lift the recurrences in an ONNX model's loops to canonical nodes, and tidy the rest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.edge.streaming.states import add_states
from onnx_rnn.from_onnx.free_time import free_time, with_own_names
from onnx_rnn.from_onnx.loading import Port, declare_outputs, editable_model, output_shape, trust_only_inputs
from onnx_rnn.onnx_file.file import CarriedState, OnnxFile
from onnx_rnn.onnx_file.nodes import INITIAL_C, INITIAL_H, LOOP_OPS, RECURRENT_OPS, inner_nodes
from onnx_rnn.onnx_graph.builder import Builder, remove_unused
from onnx_rnn.onnx_graph.cleanup import finish, simplify
from onnx_rnn.onnx_graph.counted_loops import NotCounted, counted_loop
from onnx_rnn.onnx_graph.masks import MOVES, PACK
from onnx_rnn.onnx_graph.naming import order_nodes, rename
from onnx_rnn.onnx_graph.nodes import read_recurrences
from onnx_rnn.onnx_graph.passes import constants, lists, sharing, slices
from onnx_rnn.onnx_graph.passes.rules import is_filled_with, operand, optional, sweep
from onnx_rnn.onnx_graph.recurrences import write_recurrences
from onnx_rnn.onnx_graph.simplified import Keep, Simplified
from onnx_rnn.onnx_graph.sizes import TRUSTED_SHAPE, Sizes
from onnx_rnn.recurrence.layers import FoundLayer, unique_name, with_unique_names

_NOISE = re.compile(r"(^|(?<=/))(Stateful)?PartitionedCall(_\d+)?/|/while(_loop)?$")
"""What tf2onnx's names of loops hold, apart from the name of the layer."""


@dataclass(frozen=True)
class _Kept:
    name: str
    reason: str


@dataclass(frozen=True)
class Lifted:
    """What lifting found."""

    layers: list[FoundLayer]
    carried: dict[str, CarriedState]
    """Where the file holds the output of each recurrence that was lifted."""
    is_changed: bool


class Repair:
    """Making one lifts the loops. `model` then has canonical nodes, and `finish` makes it fit to save."""

    def __init__(self, file: OnnxFile, layers: Sequence[FoundLayer], opset: int) -> None:
        """`layers` are those of the file as it is, each under the name of its node."""
        self.model, self._states = editable_model(file, opset), file.states
        self._layers: Mapping[str | None, FoundLayer] = {layer.name: layer for layer in layers}
        self._names = {*(layer.name for layer in layers), *(one.name for layer in layers for one in layer.recurrences)}
        graph = self._graph = self.model.graph
        self._inputs, self._outputs = list(map(Port.of, graph.inputs)), list(map(Port.of, graph.outputs))
        self._carried: dict[str, CarriedState] = {}
        self._is_changed, self.model.meta["states"] = False, []
        trust_only_inputs(self.model)
        for inner in (graph, *graph.subgraphs()):
            sweep(constants.fold_constants, lists.skip_unbinding)(inner, Sizes(graph))
        self._fold()
        sweep(slices.trim_slice)(graph, Sizes(graph))  # a length stays known through a Slice of the features
        self._mark_layers()
        for node in [] if file.metadata else [node for node in graph if node.op_type in LOOP_OPS]:
            self._lift(node)
            self._fold()  # the sizes that follow a loop are known only now
        sharing.share_duplicates(graph, Sizes(graph))  # two directions share a node only if they read the same
        write_recurrences(graph)
        _spread_masks(graph)
        remove_unused(graph)
        # A loop that lay in a function, or a value that raising the opset made, is not in the file under that name.
        own = {name for loop in file.proto.graph.node for node in inner_nodes(loop) for name in node.output}
        carried = {
            k: v
            for k, v in self._carried.items()
            if v.node in self._layers and own >= {v.state, v.condition or v.state}
        }
        self.lifted = Lifted(with_unique_names(self._found_layers()), carried, self._is_changed)

    def _fold(self) -> None:
        sweep(constants.fold_sizes, constants.fold_constants, slices.reverse_whole_rows)(
            self._graph, Sizes(self._graph)
        )

    def _found_layers(self) -> Iterator[FoundLayer]:
        for node in self._graph.all_nodes():
            if found := node.meta.get("recurrences"):
                layout = "onnx" if found[0].origin in RECURRENT_OPS else "graph"
                yield FoundLayer(node.name or "", found[0].origin, tuple(found), layout=layout)
            elif kept := node.meta.get("loop"):
                yield FoundLayer(kept.name, node.op_type, reason=kept.reason)
            elif node.name in self._layers:
                yield self._layers[node.name]

    def _mark_layers(self) -> None:
        for node in self._graph.all_nodes():
            layer, name = self._layers.get(node.name), node.name or node.op_type
            if node.op_type in LOOP_OPS:
                is_inner = node.graph is not self._graph
                reason = "it lies inside another loop or a branch" if is_inner else layer and layer.reason
                node.meta["loop"] = _Kept(name, reason or "it is a loop of plain ops")
            elif node.op_type in RECURRENT_OPS:
                node.resize_outputs(3 if node.op_type == "LSTM" else 2)
                _drop_zero_states(node)
                if found := list(layer.recurrences if layer else ()) or read_recurrences(node):
                    node.meta["recurrences"] = found

    def _lift(self, node: ir.Node) -> None:
        if node.graph is None:  # only a loop that has been lifted read it
            return
        name = node.name or node.op_type
        builder, sizes = Builder(self._graph, _NOISE.sub("", name) or name), Sizes(self._graph)
        self._names.discard(name)
        try:
            counted = counted_loop(node, builder, sizes)
            from onnx_rnn.from_tensorflow.onnx_loops.lifting import lift_onnx_loop  # only a loop needs TensorFlow

            self._carried |= lift_onnx_loop(counted, builder, sizes, self._new_name)
            self._is_changed = True
        except NotCounted as failure:
            self._names.add(name)
            node.meta["loop"] = replace(node.meta["loop"], reason=str(failure))
        remove_unused(self._graph)

    def _new_name(self, wanted: str) -> str:
        self._names.add(name := unique_name(wanted, self._names))
        return name

    def finish(self, specs: Sequence[InputSpec], streaming: bool, keep: Keep) -> None:
        """Tidy the model, and give it the file's interface. The arguments are as in `Export`."""
        model, graph = self.model, self._graph
        inputs, outputs = ([port.name for port in ports] for ports in (self._inputs, self._outputs))
        simplify(model)
        if keep:
            keep(Simplified(_with_sizes_of(specs, graph.clone()), specs, outputs))
        if streaming:
            free_time(graph, specs)
            simplify(model)
        sizes = Sizes(graph)
        ports = zip(graph.outputs, self._outputs, strict=True)
        shapes = [output_shape(value, port, sizes, streaming) for value, port in ports]
        added = add_states(graph, inputs, outputs, self._states, with_clocks=True) if streaming else []
        model.meta["states"] = added
        finish(graph)
        declare_outputs(graph, inputs, self._outputs, shapes)
        for value, port in zip(graph.inputs, self._inputs, strict=False):
            value.meta[TRUSTED_SHAPE] = value.shape
            port.declare(value, value.shape if streaming else port.shape)
        order_nodes(graph)
        rename(graph, [*inputs, *(f"{s}_in" for s in added)], [*outputs, *(f"{s}_out" for s in added)])


def _drop_zero_states(node: ir.Node) -> None:
    """A recurrent node starts from zeros anyway, so the ops that make them can go."""
    for position in (INITIAL_H, INITIAL_C):
        if (state := optional(node, position)) and is_filled_with(state, 0):
            node.replace_input_with(position, None)


def _spread_masks(graph: ir.Graph) -> None:
    """Give each mask the rows of its sequence. A loop applies one row to them all, and packing would keep only one."""
    remove_unused(graph)
    sizes, spread = Sizes(graph), set[ir.Value]()
    for pack in [node for node in graph if node.op_type == PACK]:
        sequence, mask = operand(pack), operand(pack, 1)
        if mask not in spread and (sizes.shape(sequence) or ())[1:2] != (sizes.shape(mask) or ())[1:]:
            builder, moves = Builder.beside(graph, pack), [use for use in mask.uses() if use.node.op_type in MOVES]
            spread.add(wide := builder.op("Expand", mask, builder.op("Gather", builder.op("Shape", sequence), [1])))
            for node, position in moves:
                node.replace_input_with(position, wide)


def _with_sizes_of(specs: Sequence[InputSpec], graph: ir.Graph) -> ir.Graph:
    """The graph, with one batch for all its inputs."""
    for value, spec in zip(graph.inputs, specs, strict=True):
        value.shape = ir.Shape(with_own_names(spec).shape)
    return graph
