"""Open an ONNX file, after checking that it is safe to run."""

from __future__ import annotations

import copy
import mmap
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnx_rnn.core import limits
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.inputs import Feed
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.onnx_file.large_weights import with_stubs
from onnx_rnn.onnx_file.metadata import FLUSH, KEY, OPTIMIZATION_KEY, TRAITS_KEY, Layer, Metadata, Traits, read_entry
from onnx_rnn.onnx_file.vetting import vet_model


@dataclass(frozen=True)
class CarriedState:
    """Where another converter's loop holds a cell's output."""

    node: str
    state: str
    """The body's next value of a state."""
    columns: slice
    condition: str | None = None
    """Booleans, or 0 and 1, with a row for each row of the state. They equal `when` at real steps."""
    when: bool = True


class OnnxFile:
    """A model's graph, with any external weights left on the disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.stat().st_size > limits.PROTO_BYTES:
                raise DamagedError(f"'{path}' is larger than the 2 GB that an ONNX file can be. Copy it again.")
            self.proto = onnx.load_model_from_string(path.read_bytes())
        except OSError as error:
            raise RefusedError(f"Cannot read '{path}': {error.strerror}. Check the path.") from error
        except DecodeError as error:
            raise DamagedError(f"'{path}' is not an ONNX model, or is truncated. Convert the source again.") from error
        if not self.proto.graph.output:
            raise DamagedError(f"'{path}' is empty or not an ONNX model. Give the file that `onnx-rnn convert` wrote.")
        vet_model(self.proto, path)
        self.whole = self.proto
        """The model that holds all the weights. It is `proto`, except in a `light_copy`."""
        self.metadata = read_entry(self.proto, KEY, Metadata)
        self.traits = read_entry(self.proto, TRAITS_KEY, Traits)
        self.paired: dict[str, tuple[str, int]] = {}
        """The node and direction of each layer that was found by its values, because the metadata does not list it."""
        self.carried: dict[str, CarriedState] = {}
        """The layers that were found inside another converter's loops."""

    @property
    def is_optimized(self) -> bool:
        return any(entry.key == OPTIMIZATION_KEY for entry in self.proto.metadata_props)

    def refuse_if_invalid(self) -> None:
        """Call this only after a runtime has failed to load the model. The checker rejects many that run well."""
        try:
            onnx.checker.check_model(self.path, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
            raise DamagedError(
                f"'{self.path}' is damaged or not valid ONNX: {brief(error)} Convert the source again."
            ) from error

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """The inputs that must be fed. Older exporters list the weights as inputs too."""
        stored = {tensor.name for tensor in self.proto.graph.initializer}
        return [value for value in self.proto.graph.input if value.name not in stored]

    @property
    def output_names(self) -> list[str]:
        return [value.name for value in self.proto.graph.output]

    @property
    def states(self) -> list[str]:
        """Each NAME for which the model has an input NAME_in and an output NAME_out."""
        stems = (value.name.removesuffix("_in") for value in self.inputs if value.name.endswith("_in"))
        return [stem for stem in stems if f"{stem}_out" in self.output_names]

    def as_whole_run(self, feed: Feed) -> Feed:
        """The feed, flushed if the model is a stream that would hold its last steps back."""
        is_delayed = self.metadata and self.metadata.timing and self.metadata.timing.flush
        return feed | {f"{FLUSH}_in": np.ones(1, np.float32)} if is_delayed else feed

    @property
    def described_layers(self) -> list[Layer]:
        """The source's layers, as the metadata lists them. A file from another converter has none."""
        return self.metadata.layers if self.metadata else []

    def copy(self) -> OnnxFile:
        """A copy whose `proto` can be changed."""
        other = copy.copy(self)
        other.proto = copy.deepcopy(self.proto)
        other.whole = other.proto if self.whole is self.proto else self.whole
        return other

    def light_copy(self) -> OnnxFile:
        """A copy whose `proto` can be changed and loaded, but has only stubs for the large weights."""
        other = copy.copy(self)
        other.proto = with_stubs(self.proto)
        return other

    def with_unique_node_names(self, ops: Collection[str]) -> OnnxFile:
        """A copy in which each of these ops in the main graph can be found by its name. ONNX requires no names."""
        other = self.copy()
        seen = {node.name for node in other.proto.graph.node if node.op_type not in ops}
        for position, node in (pair for pair in enumerate(other.proto.graph.node) if pair[1].op_type in ops):
            if not node.name or node.name in seen:
                node.name = f"{node.name or node.op_type} (node {position})"
            seen.add(node.name)
        return other


def is_onnx(given: object) -> bool:
    """Whether this is the path of an ONNX file, going by its first bytes: the IR version, and the next field's tag."""
    if not isinstance(given, str | os.PathLike) or not os.path.isfile(given):
        return False
    try:
        with Path(given).open("rb") as file:
            return bool(re.match(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", file.read(3)))
    except OSError:
        return False


def vocabulary_path(model: Path) -> Path:
    """M.vocabulary.json, beside M.onnx."""
    return model.with_name(f"{model.name.removesuffix('.onnx')}.vocabulary.json")


def is_written_by_us(path: Path) -> bool:
    """Whether an ONNX file has an entry of our metadata. The file is searched and not parsed, so it may be damaged."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return bool(re.search(rb"(?s)\x0a(\x08onnx_rnn|.onnx_rnn\.\w+)\x12", content))
    except (OSError, ValueError):
        return False
