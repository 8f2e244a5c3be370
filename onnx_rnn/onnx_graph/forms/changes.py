"""Keep track of what became of each rewritten node, to tell the user and the model's metadata."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnx_rnn.core.notes import Notes
from onnx_rnn.onnx_file.metadata import KEY, REWRITTEN_VERSION, Layer, Metadata, Rewrite, as_text, parse_entry
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_file.targets import Form, Obstacle
from onnx_rnn.onnx_graph.description import weight_names
from onnx_rnn.onnx_graph.forms.rewritten import Rewritten, Written
from onnx_rnn.onnx_graph.passes.rules import operand

_WORDS = {
    Form.ZERO_STATE: "is given zeros as its initial state",
    Form.OWN_INPUT: "reads a copy of its input",
    Form.CARRIED: "carries the values that its steps read as states",
    Form.FORWARD: "runs forwards over every step, with other ops for its direction and its padding",
    Form.SCAN: "is written as a Scan of plain ops",
}


@dataclass(frozen=True)
class _Place:
    """What became of one direction of a node, after one form or several."""

    written: Written
    form: Form
    reasons: tuple[str, ...]

    def then(self, later: _Place) -> _Place:
        old, new = self.written, later.written
        written = replace(new, zeroing=old.zeroing or new.zeroing, is_reversed=old.is_reversed or new.is_reversed)
        return _Place(written, max(self.form, later.form), self.reasons + later.reasons)

    @property
    def why(self) -> str:
        return "; ".join(dict.fromkeys(self.reasons))


class Changes:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._places: dict[tuple[str, int], _Place] = {}
        """By the name and the direction that the model had at first."""
        self._other_reasons: dict[str, None] = {}

    def __bool__(self) -> bool:
        return bool(self._places or self._other_reasons)

    def add(self, old: ir.Node, form: Form, new: Rewritten, obstacles: Sequence[Obstacle]) -> None:
        """Note that `old` was replaced, and name the nodes that took its place."""
        worst = {one.target: one for one in sorted(obstacles, key=lambda one: one.limit.form or 0)}
        reasons, is_split = tuple(map(str, worst.values())), len({written.node for written in new.layers}) > 1
        if not new.layers:
            self._other_reasons |= dict.fromkeys(reasons)
        before = {place.written.direction: key for key, place in self._places.items() if place.written.node is old}
        name = old.name or f"{old.op_type}_{len(self._places)}"  # another converter's node may have none
        for way, written in enumerate(new.layers):
            written.node.name = f"{name}/{('forward', 'backward')[way]}" if is_split else name
            key, place = before.get(way, (name, way)), _Place(written, form, reasons)
            self._places[key] = self._places[key].then(place) if way in before else place

    def add_notes(self, notes: Notes) -> None:
        for name, place in {name: place for (name, _), place in self._places.items()}.items():
            notes.add("info", f"'{name}' {_WORDS[place.form]}, because {place.why}.")
        if self._other_reasons:
            notes.add("info", f"Some plain ops are written another way, because {'; '.join(self._other_reasons)}.")

    def update_metadata(self) -> None:
        """Call this once every node and value has its final name."""
        if not self._places or KEY not in self._model.metadata_props:
            return
        metadata = parse_entry(self._model.metadata_props[KEY], Metadata)
        rewritten = dict(metadata.rewritten)
        loops = {layer.node for layer in metadata.layers if layer.op_type == "Loop"}
        for (name, _), place in self._places.items():
            node, zeroing = place.written.node, place.written.zeroing
            earlier = rewritten.pop(name, Rewrite())
            mask = operand(zeroing).name if zeroing else earlier.mask
            is_reversed = earlier.is_reversed or place.written.is_reversed
            rewritten[node.name or ""] = Rewrite(mask, earlier.is_loop or name in loops, is_reversed)
        layers = list(map(self._moved, metadata.layers))
        version = max(metadata.version, REWRITTEN_VERSION)
        changed = metadata.model_copy(update={"version": version, "layers": layers, "rewritten": rewritten})
        self._model.metadata_props[KEY] = as_text(changed)

    def _moved(self, layer: Layer) -> Layer:
        if (place := self._places.get((layer.node, layer.direction))) is None:
            return layer
        node = place.written.node
        reason = layer.reason or (None if node.op_type in RECURRENT_OPS else place.why)
        moved = replace(layer, op_type=node.op_type, node=node.name or "", direction=place.written.direction)
        return replace(moved, reason=reason, tensors=weight_names(node))
