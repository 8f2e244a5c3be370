"""What lifting a graph learns, beside the stand-ins that it leaves in the graph."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.graph.taps import Tap

_NOISE = re.compile(r"(Stateful)?PartitionedCall(_\d+)?|then|else")


@dataclass
class Findings:
    notes: Notes
    kept: Mapping[str, tuple[str, str]] | None = None
    """For a Keras model, whose layers are lifted already: for the scope of each loop left, its layer and the reason."""
    conditional: Collection[str] = ()
    """The nodes that the original runs only in a branch, and that therefore cannot be tapped."""
    expanded: dict[str, str] = field(default_factory=dict)
    """For the scope of each op that had to be written out as a loop, the reason."""
    taps: list[Tap] = field(default_factory=list)
    names: set[str] = field(default_factory=set)

    def new_name(self, scope: str) -> str:
        """A name for a recurrence: its scope without the calls that it was nested in."""
        base = name = "/".join(part for part in scope.split("/") if not _NOISE.fullmatch(part)) or "rnn"
        count = 1
        while name in self.names:
            count += 1
            name = f"{base}#{count}"
        self.names.add(name)
        return name

    def inner(self) -> Findings:
        """For the body of a loop, which cannot be tapped."""
        return Findings(self.notes, self.kept, names=self.names)
