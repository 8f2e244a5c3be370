"""What the user should know about a conversion, gathered as it goes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

NoteKind = Literal["info", "warning", "assumption", "precondition"]


@dataclass(frozen=True)
class Note:
    """An assumption is shared by the reference and the ONNX file, so verification cannot test it.

    A precondition is something that the source asserted about its inputs and the ONNX file does not check.
    """

    kind: NoteKind
    text: str


class Notes(list[Note]):
    def add(self, kind: NoteKind, text: str) -> None:
        if Note(kind, text) not in self:
            self.append(Note(kind, text))
