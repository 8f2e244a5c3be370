"""Run an ONNX file with ONNX Runtime."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.onnx_file.metadata import OPTIMIZATION_KEY, read_metadata
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, directions
from onnx_rnn.onnx_file.vetting import vet_model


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
