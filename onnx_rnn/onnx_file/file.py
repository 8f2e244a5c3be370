"""Run an ONNX file with ONNX Runtime."""

from __future__ import annotations

import itertools
import tempfile
import uuid
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.onnx_file.metadata import OPTIMIZATION_KEY, read_metadata
from onnx_rnn.onnx_file.runtimes.isolation import Runtime, RuntimeFailure
from onnx_rnn.onnx_file.vetting import vet_model

RECURRENT_OPS = ("LSTM", "GRU", "RNN")
_LARGE_BYTES = 32 << 20
_SESSION_NUMBERS = itertools.count()


class OnnxFile:
    """A model's graph, with any external weights left on the disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.proto = onnx.load_model_from_string(path.read_bytes())
        except OSError as error:
            raise RefusedError(f"Cannot read '{path}': {error.strerror}. Check the path.") from error
        except DecodeError as error:
            raise RefusedError(f"'{path}' is not an ONNX model, or is truncated. Convert the source again.") from error
        if not self.proto.graph.output:
            raise RefusedError(f"'{path}' is empty or not an ONNX model. Give the file that `onnx-rnn convert` wrote.")
        vet_model(self.proto, path)
        self.metadata = read_metadata(self.proto)
        self.paired: dict[str, tuple[str, int]] = {}
        """Layers that the metadata does not place, with the node and direction that were found for them."""

    @property
    def is_optimized(self) -> bool:
        return any(entry.key == OPTIMIZATION_KEY for entry in self.proto.metadata_props)

    def refuse_if_invalid(self) -> None:
        """For a model that would not load. The checker is too strict to ask it about one that does."""
        try:
            onnx.checker.check_model(self.path, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
            raise RefusedError(
                f"'{self.path}' is damaged or not valid ONNX: {brief(error)} Convert the source again."
            ) from error

    def layer_nodes(self) -> dict[str, tuple[Any, int]]:
        """For each source layer that is a recurrent node of the main graph: that node, and which direction of it."""
        nodes = {node.name: node for node in self.proto.graph.node if node.op_type in RECURRENT_OPS}
        layers = self.metadata.layers if self.metadata else []
        places = {layer.name: (layer.node, layer.direction) for layer in layers} | self.paired
        return {
            name: (node, direction)
            for node in nodes.values()
            for name, (node_name, direction) in places.items()
            if node_name == node.name and direction < directions(node)
        }

    def edited(self) -> Any:
        copy = onnx.ModelProto()
        copy.CopyFrom(self.proto)
        return copy


def attribute(node: Any, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(item) for item in node.attribute if item.name == name), default)


def directions(node: Any) -> int:
    return 2 if attribute(node, "direction") == b"bidirectional" else 1


def is_reverse(node: Any, direction: int) -> bool:
    return direction == 1 or bool(attribute(node, "direction") == b"reverse")


def optional(names: Sequence[str], position: int) -> str:
    return names[position] if position < len(names) else ""


class Session:
    """Runs the file itself or, for a look inside, an edited proto or its bytes. By default, here on the CPU."""

    def __init__(self, file: OnnxFile, edited: Any = None, runtime: Runtime | None = None) -> None:
        self._runtime, self._number = runtime or Runtime(), next(_SESSION_NUMBERS)
        model = edited.SerializeToString() if isinstance(edited, onnx.ModelProto) else edited or str(file.path)
        self._inputs = self._open(model, str(file.path.parent))
        weakref.finalize(self, self._runtime.released.append, self._number)

    def _open(self, model: str | bytes, folder: str) -> Any:
        if isinstance(model, bytes) and len(model) > _LARGE_BYTES:
            # From a file, ONNX Runtime makes two copies fewer. A full disk, or external weights, need the bytes.
            with suppress(OSError, RuntimeFailure), tempfile.TemporaryDirectory(prefix="onnx-rnn-") as scratch:
                path = Path(scratch, f"{uuid.uuid4()}.onnx")
                path.write_bytes(model)
                return self._open(str(path), folder)
        return self._runtime.call("load the model", "open", self._number, model, folder)

    def inputs(self) -> list[Any]:
        """Each has a `name`, a `shape` and a `type`."""
        return list(self._inputs)

    def placements(self) -> list[tuple[str, str, str]] | None:
        """Each node's name, op and provider, if ONNX Runtime tells."""
        found: list[tuple[str, str, str]] | None = self._runtime.call("list its nodes", "placements", self._number)
        return found

    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        given = {item.name: feed[item.name] for item in self._inputs if item.name in feed}
        results = self._runtime.call("run the model", "run", self._number, given, outputs)
        return {name: _as_array(result) for name, result in results.items()}


def _as_array(result: Any) -> Array:
    """A sequence or a map becomes one object, which agrees with nothing."""
    return result if isinstance(result, np.ndarray) else np.asarray(None)
