"""Run an ONNX file with ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from onnx_rnn.array import Array
from onnx_rnn.errors import RefusedError, UnverifiedError, brief
from onnx_rnn.verification.metadata import read_metadata

RECURRENT_OPS = ("LSTM", "GRU", "RNN")


class RuntimeFailure(UnverifiedError):
    """ONNX Runtime would not load the model, or not run it on a probe."""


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
        self.metadata = read_metadata(self.proto)

    def layer_nodes(self) -> dict[str, tuple[Any, int]]:
        """For each source layer that is a recurrent node of the main graph: that node, and which direction of it."""
        nodes = {node.name: node for node in self.proto.graph.node if node.op_type in RECURRENT_OPS}
        layers = self.metadata.layers if self.metadata else []
        return {layer.name: (nodes[layer.node], layer.direction) for layer in layers if layer.node in nodes}

    def edited(self) -> Any:
        copy = onnx.ModelProto()
        copy.CopyFrom(self.proto)
        return copy


def attribute(node: Any, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(item) for item in node.attribute if item.name == name), default)


def is_reverse(node: Any, direction: int) -> bool:
    return direction == 1 or bool(attribute(node, "direction") == b"reverse")


def optional(names: Sequence[str], position: int) -> str:
    return names[position] if position < len(names) else ""


class Session:
    """Runs the file itself or, for a look inside, an edited copy of it."""

    def __init__(self, file: OnnxFile, edited: Any = None) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(file.path.parent))
        model = str(file.path) if edited is None else edited.SerializeToString()
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its error classes share no base
            raise RuntimeFailure(f"ONNX Runtime cannot load the model: {brief(error)}") from error
        self._session.disable_fallback()

    def inputs(self) -> list[Any]:
        return list(self._session.get_inputs())

    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        names = [output.name for output in self._session.get_outputs()] if outputs is None else list(outputs)
        try:
            results = self._session.run(names, {item.name: feed[item.name] for item in self.inputs()})
        except Exception as error:
            raise RuntimeFailure(f"ONNX Runtime cannot run the model: {brief(error)}") from error
        return {name: np.asarray(result) for name, result in zip(names, results, strict=True)}
