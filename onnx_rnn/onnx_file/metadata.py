"""What an ONNX file of ours says about itself. docs/formats.md describes it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from onnx_rnn.core.errors import RefusedError, brief

KEY = "onnx_rnn"
FORMAT_VERSION = 1
OPTIMIZATION_KEY = "onnx_rnn.optimization"
TIME = "time"
"""The name of the axis along which a streaming model takes chunks."""


@dataclass(frozen=True)
class Layer:
    """One recurrence or loop of the source, and what it became."""

    name: str
    origin: str
    op_type: str
    node: str
    direction: int = 0
    """Its position along the node's axis of directions."""
    description: str = ""
    reason: str | None = None
    """Why it is not an LSTM, GRU or RNN node."""
    tensors: dict[str, str] = field(default_factory=dict)
    """The initializers that hold its W, R, B and P."""

    def has(self, trait: str) -> bool:
        """Whether the description lists a trait, such as "reverse" or "masked"."""
        return trait in self.description.split(", ")


@dataclass(frozen=True)
class Metadata:
    converter_version: str
    source_sha256: str
    layers: list[Layer]
    states: list[str]
    preconditions: list[str]
    streaming: bool = False
    lengths: list[str] = field(default_factory=list)
    """The inputs that give each row's number of real steps."""

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION, **asdict(self)})


def read_metadata(model: Any) -> Metadata | None:
    """None for a ModelProto that another converter wrote."""
    text = next((entry.value for entry in model.metadata_props if entry.key == KEY), None)
    if text is None:
        return None
    try:
        fields = json.loads(text)
        if (version := fields.pop("version")) > FORMAT_VERSION:
            raise RefusedError(f"The model's metadata is of format version {version}. Upgrade onnx-rnn to read it.")
        metadata = Metadata(**fields | {"layers": [Layer(**layer) for layer in fields["layers"]]})
        for layer in metadata.layers:
            texts = (layer.name, layer.node, layer.op_type, layer.description)
            if not all(isinstance(text, str) for text in texts) or repr(layer.direction) not in ("0", "1"):
                raise ValueError("a layer's entry has a field of the wrong type")
        if not all(isinstance(name, str) for name in (*metadata.states, *metadata.lengths)):
            raise ValueError("a name is not text")
        return metadata
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise RefusedError(f"The model's metadata is damaged ({brief(error)}). Convert the source again.") from error
