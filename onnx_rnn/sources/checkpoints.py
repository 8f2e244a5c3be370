"""Read variables from a TensorFlow checkpoint, under the keys that the graph's own restore ops use."""

from __future__ import annotations

import math
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn import limits
from onnx_rnn.array import Array
from onnx_rnn.errors import RefusedError, brief
from onnx_rnn.graphs.graph import Graph, Node, index_of, node_of
from onnx_rnn.graphs.inline import inline_calls
from onnx_rnn.graphs.variables import VARIABLE_OPS
from onnx_rnn.sources.checkpoint_names import checkpoint_files, named_prefix, step_of
from onnx_rnn.sources.detect import refuse_stand_in


def latest_prefix(folder: Path) -> Path | None:
    """The checkpoint that a training folder's `checkpoint` file names, or else the one of the highest step."""
    found = {path.with_suffix("") for end in ("index", "meta") for path in folder.glob(f"*.{end}")}
    if named := named_prefix(folder):
        if named in found or checkpoint_files(named):
            return named
        if found:
            raise RefusedError(
                f"'{folder / 'checkpoint'}' names the checkpoint '{named.name}', which is not there. "
                f"Give one of the others, such as '{max(found, key=step_of)}'."
            )
    if len({re.sub(r"\d+", "", prefix.name) for prefix in found}) > 1:
        raise RefusedError(
            f"'{folder}' holds several checkpoints: {', '.join(sorted(p.name for p in found))}. Give one."
        )
    return max(found, key=step_of, default=None)


class Checkpoint:
    def __init__(self, prefix: Path, scratch: Path) -> None:
        self.prefix, self.files = prefix, checkpoint_files(prefix)
        endings = [path.name.removeprefix(prefix.name) for path in self.files]
        has_data = any(ending.startswith(".data") for ending in endings)
        if not endings or (".index" in endings) != has_data:
            missing = "an .index file" if has_data else "a .data file" if endings else "an .index and a .data file"
            raise RefusedError(
                f"The checkpoint '{prefix}' lacks {missing}, so its weights are missing. Copy all of its files."
            )
        # TensorFlow takes brackets in a path for a pattern, so it gets links with plain names.
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for path, ending in zip(self.files, endings, strict=True):
            refuse_stand_in(path)
            (folder / f"weights{ending}").symlink_to(path.resolve())
        try:
            self._reader = tf.compat.v1.train.NewCheckpointReader(str(folder / ("weights" if has_data else "weights*")))
            self.shapes: dict[str, list[int]] = self._reader.get_variable_to_shape_map()
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> RefusedError:
        return RefusedError(f"The checkpoint '{self.prefix}' is damaged or incomplete ({brief(error)}). Copy it again.")

    def read(self, key: str) -> Array:
        stored = sum(path.stat().st_size for path in self.files)
        limits.check_array(f"'{key}' of the checkpoint '{self.prefix}'", 4 * math.prod(self.shapes[key]), stored)
        try:
            return np.asarray(self._reader.get_tensor(key))
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            raise self._damaged(error) from error


class Variables:
    """The value of each variable of a graph."""

    def __init__(self, checkpoint: Checkpoint, graph: Graph, library: Any) -> None:
        self.checkpoint = checkpoint
        self.restoring = graph.copy()
        self.restoring.outputs, self.restoring.marks = {}, {}
        if not self.restoring.with_op("RestoreV2", "RestoreSlice", "Restore"):
            _keep_only_restoring_calls(self.restoring, library)
        self.restored: dict[str, list[str]] = {}
        for node in self.restoring.with_op("Assign", "AssignVariableOp"):
            variable = node_of(self.restoring.origin(node.inputs[0], ("Identity", "Assign")))
            self.restored.setdefault(variable, []).append(node.inputs[1])

    def stored(self, tensor: str) -> Array | None:
        """What a restore op gives for `tensor`, if that is what makes it and the checkpoint has its key."""
        graph = self.restoring
        node = graph.maker(tensor := graph.origin(tensor))
        if node.op not in ("RestoreV2", "RestoreSlice", "Restore"):
            return None
        key, *part = (graph.maker(name).value.ravel()[index_of(tensor)].decode() for name in node.inputs[1:])
        if key not in self.checkpoint.shapes:
            return None
        value = self.checkpoint.read(key)
        if part and part[0]:  # a shard of a partitioned variable: "rows columns start,count:-"
            extents = [extent.partition(",") for extent in part[0].split()[-1].split(":")]
            value = value[tuple(slice(None) if a == "-" else slice(int(a), int(a) + int(n)) for a, _, n in extents)]
        return value

    def direct(self, node: Node) -> Array | None:
        for tensor in self.restored.get(node.name, ()):
            if (value := self.stored(tensor)) is not None:
                return value
        keys = (node.name, node.attrs.get("shared_name"))
        return next((self.checkpoint.read(key) for key in keys if key in self.checkpoint.shapes), None)

    def checked(self, node: Node, value: Array | None) -> Array:
        if value is None:
            raise RefusedError(
                f"The checkpoint '{self.checkpoint.prefix}' has no weights for the variable '{node.name}'. "
                "Give the checkpoint that belongs to this graph with --weights."
            )
        shape, dtype = node.attrs["shape"], node.attrs["dtype"].base_dtype
        # A variable made with validate_shape=False claims to be a scalar in old graphs.
        if not (shape.is_compatible_with(value.shape) or shape.rank == 0) or tf.as_dtype(value.dtype) != dtype:
            raise RefusedError(
                f"The checkpoint does not match the graph: '{node.name}' is {dtype.name} of shape {shape} there, and "
                f"{value.dtype} of shape {value.shape} in '{self.checkpoint.prefix}'. Check that both are of one model."
            )
        if dtype.is_floating and not np.isfinite(value).all():
            raise RefusedError(
                f"The variable '{node.name}' holds NaN or infinity, as after training that diverged. "
                "Use an earlier checkpoint."
            )
        return value


def _keep_only_restoring_calls(graph: Graph, library: Any) -> None:
    """In a TensorFlow 2 SavedModel, the restore ops are inside a function."""
    restoring = {f.signature.name for f in library.function if any(proto.op == "RestoreV2" for proto in f.node_def)}
    calls = [node.output() for node in graph if node.attrs.get("f") in restoring]
    kept = [*graph.ancestors(calls, controls=True), *graph.with_op(*VARIABLE_OPS)]
    graph.nodes = {node.name: node for node in kept}
    inline_calls(graph, library)
