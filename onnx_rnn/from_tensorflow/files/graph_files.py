"""Read frozen graphs, checkpoints and SavedModels. Their protos are parsed as data, and nothing in them is run."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import op_def_registry

from onnx_rnn.core import files, limits
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import DamagedError, SeveralSignaturesError, unknown_name
from onnx_rnn.from_tensorflow.files.checkpoint_names import checkpoint_prefix
from onnx_rnn.from_tensorflow.files.checkpoints import Checkpoint, Variables, latest_prefix
from onnx_rnn.from_tensorflow.files.cudnn_checkpoints import restore_with_cudnn
from onnx_rnn.from_tensorflow.files.detect import refuse_stand_in
from onnx_rnn.from_tensorflow.files.locating import Located, weights_prefix
from onnx_rnn.from_tensorflow.files.stored_tables import StoredTables
from onnx_rnn.from_tensorflow.files.tfjs_graphs import frozen_graph, refuse_first_format
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, as_tensor, index_of, node_of, plain_name
from onnx_rnn.from_tensorflow.graph.inline import read_graph
from onnx_rnn.from_tensorflow.graph.protos import recorded_shape
from onnx_rnn.from_tensorflow.graph.raw import RawGraph


@dataclass(frozen=True)
class TensorFlowFile:
    format: str
    producer: str
    files: list[Path]
    raw: RawGraph


def read_proto(path: Path) -> Any:
    """A SavedModel, a MetaGraphDef or a GraphDef, whichever the file holds, in binary or as text."""
    refuse_stand_in(path)
    content = files.read_bounded(path, limits.PROTO_BYTES)
    is_text = not any(byte < 0x20 and byte not in b"\t\r\n" for byte in content[:256])
    for kind in (tf.compat.v1.GraphDef, tf.compat.v1.MetaGraphDef, saved_model_pb2.SavedModel):
        proto = kind()
        try:
            if is_text:
                text_format.Parse(content.decode("utf-8-sig"), proto, allow_unknown_field=True)
            else:
                proto.ParseFromString(content)
        except (message.DecodeError, text_format.ParseError, UnicodeError, RecursionError):
            continue
        meta = proto.meta_graphs[0] if getattr(proto, "meta_graphs", None) else proto
        nodes = getattr(getattr(meta, "graph_def", meta), "node", ())
        if len(nodes) > 1 and all(
            node.name and node.op.replace("_", "a").replace(">", "a").isalnum() for node in nodes
        ):
            return proto
    raise DamagedError(
        f"Cannot parse '{path}' as a TensorFlow graph: it is truncated, damaged or something else. "
        "Copy or download it again."
    )


def read_file(found: Located, options: SourceOptions, notes: Notes) -> TensorFlowFile:
    """Read a graph's file. Its variables come from --weights, or else from the checkpoint that goes with it."""
    if found.tfjs:
        if options.weights:
            raise RefusedError("--weights does not apply to a TensorFlow.js model. Leave it out.")
        file = _assemble(
            "TensorFlow.js graph", found.path, frozen_graph(found.tfjs), None, options, found.scratch, notes
        )
        return replace(file, producer=found.tfjs.producer, files=found.hashed)
    path, scratch, proto = found.path, found.scratch, read_proto(found.path)
    if isinstance(proto, saved_model_pb2.SavedModel):
        return _saved_model(path, proto, options, scratch, notes)
    refuse_first_format(path, getattr(proto, "node", ()))
    prefix: Path | None
    if options.weights:
        prefix = weights_prefix(Path(options.weights))
    elif found.checkpoint or isinstance(proto, tf.compat.v1.MetaGraphDef):
        prefix = found.checkpoint or checkpoint_prefix(path)
    else:
        prefix = (
            latest_prefix(path.parent) if any(node.op.startswith(("Restore", "Save")) for node in proto.node) else None
        )
        if prefix and any(node.op.startswith(("Variable", "VarHandle")) for node in proto.node):
            notes.add("assumption", f"The graph's weights are those of the checkpoint '{prefix.name}' beside it.")
    is_frozen = prefix is None and isinstance(proto, tf.compat.v1.GraphDef)
    return _assemble("frozen graph" if is_frozen else "checkpoint", path, proto, prefix, options, scratch, notes)


def _saved_model(path: Path, proto: Any, options: SourceOptions, scratch: Path, notes: Notes) -> TensorFlowFile:
    serving = [meta for meta in proto.meta_graphs if list(meta.meta_info_def.tags) == ["serve"]]
    prefix = weights_prefix(Path(options.weights)) if options.weights else path.parent / "variables" / "variables"
    return _assemble("SavedModel", path, (serving or proto.meta_graphs)[0], prefix, options, scratch, notes)


@refusing_malformed("The graph")
def _assemble(
    kind: str, path: Path, proto: Any, prefix: Path | None, options: SourceOptions, scratch: Path, notes: Notes
) -> TensorFlowFile:
    graph_def = getattr(proto, "graph_def", proto)
    graph = read_graph(graph_def)
    _check_constants(graph)
    has_variables = any(node.op.startswith(("Variable", "VarHandle")) for node in graph)
    checkpoint = Checkpoint(prefix, scratch) if prefix and has_variables else None
    restore_op = proto.saver_def.restore_op_name if hasattr(proto, "saver_def") else ""
    variables = Variables(checkpoint, graph, graph_def.library, restore_op) if checkpoint else None

    @refusing_malformed("The part of the graph that restores its weights")
    def value_of(node: Node) -> Array:
        if variables is None:
            raise RefusedError(
                f"The graph is not frozen: its variable '{node.name}' has no weights. "
                "Give its checkpoint with --weights."
            )
        return variables.checked(node, restore_with_cudnn(variables, node, notes))

    tables = StoredTables(proto, path.parent, variables, notes)
    raw = RawGraph(graph, graph_def.library, value_of, contents_of=refusing_malformed("A table")(tables.contents_of))
    collections = (entry.node_list.value for entry in getattr(proto, "collection_def", {}).values())
    raw.collected = [node_of(as_tensor(names[-1])) for names in collections if names]
    raw.scalars = {node.name for node in graph_def.node if recorded_shape(node).rank == 0}
    _apply_signature(raw, dict(getattr(proto, "signature_def", {})), options, notes)
    version = proto.meta_info_def.tensorflow_version if hasattr(proto, "meta_info_def") else ""
    return TensorFlowFile(kind, f"TensorFlow {version}".strip(), [path, *(checkpoint.files if checkpoint else ())], raw)


def _check_constants(graph: Graph) -> None:
    products = (node for node in graph if re.search(r"MatMul|Conv\dD|LSTM|GRU|RNN", node.op))
    weights = {node_of(graph.origin(tensor, ("Identity", "Enter"))) for node in products for tensor in node.inputs}
    for node in graph.with_op("Const"):
        stored = node.value if any(node.value.strides) else node.value.flat[:1]  # one value may fill a shape
        if node.value.dtype.kind != "f" or not node.value.ndim:
            continue
        if np.isnan(stored).any() or (node.name in weights and np.isinf(stored).any()):  # a mask may hold infinity
            raise RefusedError(
                f"The constant '{node.name}' holds NaN or infinity, as after training that diverged. "
                "Use an earlier checkpoint."
            )


def _choose_signature(keys: list[str], options: SourceOptions, notes: Notes) -> str | None:
    """None if there is none to use, so that the outputs must be named or found."""
    if options.signature is not None:
        if options.signature not in keys:
            raise unknown_name("--signature", options.signature, keys or ["no signature"])
        return options.signature
    if len(keys) < 2:
        return next(iter(keys), None)
    if "serving_default" in keys:
        notes.add("info", f"The signature is 'serving_default'. --signature chooses among {', '.join(keys)}.")
        return "serving_default"
    if options.outputs:
        return None
    raise SeveralSignaturesError(
        f"The model has several signatures: {', '.join(keys)}. Choose one with --signature.",
        remedy={"signature": keys[0]},
    )


def _apply_signature(raw: RawGraph, signatures: dict[str, Any], options: SourceOptions, notes: Notes) -> None:
    """Take the graph's inputs and outputs from a SavedModel's signature."""
    key = _choose_signature([key for key in sorted(signatures) if not key.startswith("__saved_model")], options, notes)
    if key is None:
        return
    graph, signature = raw.graph, signatures[key]
    for table, stated in ((graph.inputs, signature.inputs), (graph.outputs, signature.outputs)):
        for name in sorted(stated):
            tensor = as_tensor(stated[name].name)
            maker = graph.nodes.get(node_of(tensor))
            if maker is None or (op_def_registry.get(maker.op) and index_of(tensor) >= len(maker.output_dtypes())):
                raise RefusedError(
                    f"'{name}' of the signature '{key}' is sparse, ragged or missing from the graph. "
                    "Choose dense tensors with --inputs and --outputs."
                )
            table[plain_name(name)] = tensor
