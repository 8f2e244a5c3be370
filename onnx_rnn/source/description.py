"""What `inspect` says about a source."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field

from onnx_rnn.core.notes import Note
from onnx_rnn.core.options import SourceOptions, option_words
from onnx_rnn.recurrence.layers import FoundLayer, features

IN_TRAINING = "only in training"


@dataclass(frozen=True)
class Dropout:
    """One place at which a model has dropout."""

    place: str
    """Where it sits among the recurrent layers."""
    control: str
    """What turns it on. It is IN_TRAINING if nothing at inference can."""


@dataclass(frozen=True)
class TensorSummary:
    name: str
    dtype: str | None = None
    shape: tuple[int | str, ...] | None = None

    def __str__(self) -> str:
        sizes = "" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.name} {self.dtype or ''}{sizes}".strip()


@dataclass(frozen=True)
class LayerSummary:
    """One recurrent layer. A field is None where the file does not show it."""

    name: str
    origin: str
    kind: str | None = None
    input_size: int | None = None
    units: int | None = None
    direction: str | None = None
    activations: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    layout: str | None = None
    becomes: str | None = None
    """The ONNX op."""
    reason: str | None = None
    """Why that is not LSTM, GRU or RNN."""

    @classmethod
    def of(cls, layer: FoundLayer) -> LayerSummary:
        if not layer.recurrences:
            return cls(
                layer.name, layer.origin, becomes="Loop" if layer.origin == "loop" else None, reason=layer.reason
            )
        cell = layer.cells[0]
        return cls(
            layer.name,
            layer.origin,
            cell.kind,
            cell.input_size,
            cell.width,
            layer.direction,
            list(dict.fromkeys(str(activation) for one in layer.cells for activation in one.activations)),
            list(dict.fromkeys(feature for recurrence in layer.recurrences for feature in features(recurrence))),
            layer.layout,
            "Scan" if cell.obstacle else cell.kind,
            cell.obstacle,
        )


@dataclass
class Inspection:
    """What `inspect` found."""

    format: str
    producer: str | None = None
    inputs: list[TensorSummary] = field(default_factory=list)
    outputs: list[TensorSummary] = field(default_factory=list)
    """If the file does not name its outputs, these are the likeliest ones."""
    switches: list[str] = field(default_factory=list)
    """Inputs that steer training: flags, and rates of dropout."""
    dropout: list[Dropout] = field(default_factory=list)
    layers: list[LayerSummary] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    """What keeps `convert` from taking the file with the options that were given."""
    command: str | None = None
    """The `convert` line for a POSIX shell, with the options that get round the obstacles, as far as any do."""
    is_ready: bool = False
    """Whether the model exports with that line. Only running it verifies the result."""
    notes: list[Note] = field(default_factory=list)


def convert_line(source: object, options: SourceOptions) -> str:
    """The `convert` command for a path, quoted for a POSIX shell."""
    path = f"./{source}" if str(source).startswith("-") else str(source)
    return shlex.join(["onnx-rnn", "convert", path, *option_words(options)])
