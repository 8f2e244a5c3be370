"""What the user should know about a conversion, gathered as it goes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

NoteKind = Literal["info", "warning", "assumption", "precondition"]

OUTSIDE_VOCABULARY = "beside the model is the vocabulary that it was trained with."
"""Ends the note on a file that a conversion read, and that is not among the source's own."""


@dataclass(frozen=True)
class Note:
    """One thing to tell the user.

    An "assumption" is a guess that the reference and the ONNX file both rest on, so verification cannot test it.
    A "precondition" is something that the caller must ensure, since the ONNX file does not check it.
    """

    kind: NoteKind
    text: str


class Notes(list[Note]):
    """Notes in the order in which they came up, each one once."""

    def add(self, kind: NoteKind, text: str) -> None:
        if Note(kind, text) not in self:
            self.append(Note(kind, text))
