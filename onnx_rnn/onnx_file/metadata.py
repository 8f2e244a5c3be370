"""What an ONNX file of ours says about itself. docs/reference/formats.md describes it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Annotated

import onnx
from pydantic import BaseModel, ConfigDict, Field

from onnx_rnn.core.stored import Document, read_document

KEY = "onnx_rnn"
FORMAT_VERSION = 1
REWRITTEN_VERSION = 2
"""That of `Metadata` with a `Rewrite` or a beam search. An older reader would misjudge those layers."""
TIMED_VERSION = 3
"""That of `Metadata` with a `Timing`. An older reader would not join the chunks rightly, nor flush them."""
TRAITS_KEY = "onnx_rnn.traits"
OPTIMIZATION_KEY = "onnx_rnn.optimization"
TIME = "time"
"""The name of the axis along which a streaming model takes chunks."""
FLUSH = "flush"
"""The name of the state that the caller sets to 1 with the last chunk, if the model holds steps back."""


@dataclass(frozen=True)
class Layer:
    """One recurrence or loop of the source, and what it became."""

    name: str
    origin: str
    op_type: str
    node: str
    direction: Annotated[int, Field(ge=0, le=1, strict=True)] = 0
    """Its position along the node's axis of directions."""
    description: str = ""
    """Its sizes and traits, for people, as in "4 -> 5, reverse, masked"."""
    reason: str | None = None
    """Why it is not an LSTM, GRU or RNN node."""
    tensors: dict[str, str] = field(default_factory=dict)
    """The initializers that hold its W, R, B and P."""

    def has(self, trait: str) -> bool:
        """Whether `description` lists a word, such as "reverse". For callers; our own code reads `Traits`."""
        return trait in self.description.split(", ")


@dataclass(frozen=True)
class Rewrite:
    """What a reader must know about a node that was written for a target, or about a custom cell's Scan."""

    mask: str | None = None
    """If the node runs on past the rows' lengths, the tensor that says which steps are real, as [time, batch, 1]."""
    is_loop: bool = False
    """Whether it is a Scan over the iterations of a loop, and not over the steps of a recurrence."""
    is_reversed: bool = False
    """Whether the node runs forwards over reversed rows, and so computes a backward layer."""


_Count = Annotated[int, Field(ge=1, le=1 << 31, strict=True)]


@dataclass(frozen=True)
class Pace:
    """When an output of a streaming model gives its steps."""

    axis: Annotated[int, Field(ge=0, strict=True)] | None
    """That of its steps. None if it only gives its latest value."""
    steps: _Count
    per: _Count
    """It gives `steps` steps for every `per` steps of input."""
    first: _Count
    """The number of input steps that its first step needs."""
    delay: int
    """The most of its steps that wait for later input, or for the flush."""


@dataclass(frozen=True)
class Timing:
    """What a reader must know about a streaming model with strides, frames or a look-ahead."""

    outputs: dict[str, Pace]
    period: _Count
    """The number of input steps after which every stride is back where it was."""
    shortest: _Count
    """The fewest steps of a whole sequence that give each layer something to work on."""
    flush: bool
    buffers: list[str]
    """The states that hold steps which wait to be used."""


class Metadata(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    version: int = FORMAT_VERSION
    converter_version: str
    source_sha256: str
    layers: list[Layer]
    states: list[str]
    preconditions: list[str]
    streaming: bool = False
    lengths: list[str] = []
    """The inputs that give each row's number of real steps."""
    rewritten: dict[str, Rewrite] = {}
    """The nodes that were written for a target, and the Scans of custom cells, by name."""
    timing: Timing | None = None


class Traits(BaseModel):
    """What some layers did in the source, to explain drift. The first release wrote no such entry.

    It is an entry of its own because that release refuses any key in `Metadata` that it does not know.
    """

    version: int = FORMAT_VERSION
    backward: list[str]
    """The layers that ran backwards in time."""
    masked: list[str]
    """The layers that skipped steps by a mask."""


def as_text(entry: Metadata | Traits) -> str:
    since = {"rewritten": REWRITTEN_VERSION, "timing": TIMED_VERSION}
    return json.dumps(entry.model_dump(exclude={key for key, version in since.items() if entry.version < version}))


def read_entry(model: onnx.ModelProto, key: str, kind: type[Document]) -> Document | None:
    """None if the model has no entry under that key, as when another converter wrote it."""
    text = next((entry.value for entry in model.metadata_props if entry.key == key), None)
    return None if text is None else parse_entry(text, kind)


def parse_entry(text: str, kind: type[Document]) -> Document:
    newest = TIMED_VERSION if kind is Metadata else FORMAT_VERSION
    return read_document(kind, text, newest, "The model's metadata", "Convert the source again.")
