"""Read variables from a TensorFlow checkpoint, under the keys that the graph's own restore ops use."""

from __future__ import annotations

import math
import re
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDefLibrary

from onnx_rnn.core import files, limits
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tensorflow.files.aliases import make_alias
from onnx_rnn.from_tensorflow.files.checkpoint_names import checkpoint_files, named_prefix, step_of
from onnx_rnn.from_tensorflow.files.detect import refuse_stand_in
from onnx_rnn.from_tensorflow.files.finding import checkpoints_in
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, index_of, node_of
from onnx_rnn.from_tensorflow.graph.inline import inline_calls
from onnx_rnn.from_tensorflow.graph.variables import VARIABLE_OPS

_RESTORE_OPS = ("RestoreV2", "RestoreSlice", "Restore")
_WARM_START = "checkpoint_initializer"


def latest_prefix(folder: Path) -> Path | None:
    """The checkpoint that a training folder's `checkpoint` file names, or else the one of the highest step."""
    found = checkpoints_in(folder)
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
    """The arrays of a V1 or V2 checkpoint, by key."""

    def __init__(self, prefix: Path, scratch: Path) -> None:
        self.prefix, self.files = prefix, checkpoint_files(prefix)
        endings = [path.name.removeprefix(prefix.name) for path in self.files]
        has_data = any(ending.startswith(".data") for ending in endings)
        if not endings or (".index" in endings) != has_data:
            missing = "an .index file" if has_data else "a .data file" if endings else "an .index and a .data file"
            raise RefusedError(
                f"The checkpoint '{prefix}' lacks {missing}, so its weights are missing. Copy all of its files."
            )
        for path in self.files:
            refuse_stand_in(path)
        readable = _with_plain_path(prefix, endings, scratch).as_posix()
        is_sharded_v1 = not has_data and "" not in endings
        try:
            self._reader = tf.compat.v1.train.NewCheckpointReader(readable + "-?????-of-?????" * is_sharded_v1)
            self.shapes: dict[str, list[int]] = self._reader.get_variable_to_shape_map()
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> RefusedError:
        return DamagedError(f"The checkpoint '{self.prefix}' is damaged or incomplete ({brief(error)}). Copy it again.")

    def read(self, key: str) -> Array:
        stored = sum(path.stat().st_size for path in self.files)
        limits.check_array(f"'{key}' of the checkpoint '{self.prefix}'", 4 * math.prod(self.shapes[key]), stored)
        try:
            return np.asarray(self._reader.get_tensor(key))
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            raise self._damaged(error) from error


def _with_plain_path(prefix: Path, endings: list[str], scratch: Path) -> Path:
    """The checkpoint under a prefix that TensorFlow can open. It reads a path as a glob pattern, and only in UTF-8."""
    prefix = prefix.absolute()
    if not (re.search(r"[*?\[\]\\]", prefix.as_posix()) or files.NOT_UTF8.search(str(prefix))):
        return prefix
    alias = Path(tempfile.mkdtemp(dir=scratch), "weights")
    for ending in endings:
        make_alias(Path(f"{prefix}{ending}"), Path(f"{alias}{ending}"))
    return alias


class Variables:
    """The value of each variable of a graph."""

    def __init__(self, checkpoint: Checkpoint, graph: Graph, library: FunctionDefLibrary, restore_op: str = "") -> None:
        """`restore_op` is that of the Saver that wrote the checkpoint, where the file says which one did."""
        self.checkpoint = checkpoint
        self.restoring = graph = graph.copy()
        graph.outputs, graph.marks = {}, {}
        if not graph.with_op(*_RESTORE_OPS):
            _keep_only_restoring_calls(graph, library)
        own = set(graph.ancestors([f"{restore_op}:0"], controls=True)) if restore_op in graph.nodes else set()
        by_own_saver: dict[str, list[str]] = {}
        by_others: dict[str, list[str]] = {}
        for node in graph.with_op("Assign", "AssignVariableOp"):
            # A warm start reads another model's checkpoint, whose keys mean other things in this one.
            if _WARM_START not in graph.maker(graph.origin(node.inputs[1])).name:
                variable = node_of(graph.origin(node.inputs[0], ("Identity", "Assign")))
                (by_own_saver if node in own else by_others).setdefault(variable, []).append(node.inputs[1])
        self.restored = by_others | by_own_saver

    def _place(self, tensor: str) -> tuple[str, str] | None:
        """The key and slice that `tensor` is restored from. None if it is not restored, or the key is missing."""
        graph = self.restoring
        node = graph.maker(tensor := graph.origin(tensor))
        if node.op not in _RESTORE_OPS:
            return None
        key, *part = (graph.maker(name).value.ravel()[index_of(tensor)].decode() for name in node.inputs[1:])
        return (key, "".join(part)) if key in self.checkpoint.shapes else None

    def stored(self, tensor: str) -> Array | None:
        """What the restore op that makes `tensor` reads, if the checkpoint has it."""
        return self._read(*place) if (place := self._place(tensor)) else None

    def _read(self, key: str, part: str) -> Array:
        value = self.checkpoint.read(key)
        if part:  # a shard of a partitioned variable: "rows columns start,count:-"
            extents = [extent.partition(",") for extent in part.split()[-1].split(":")]
            value = value[tuple(slice(None) if a == "-" else slice(int(a), int(a) + int(n)) for a, _, n in extents)]
        return value

    def direct(self, node: Node) -> Array | None:
        """A variable's value, if the checkpoint holds it under one key and it needs no unpacking."""
        places = sorted({place for place in map(self._place, self.restored.get(node.name, ())) if place})
        if len(places) > 1:
            raise RefusedError(
                f"The graph restores '{node.name}' from '{places[0][0]}' and also from '{places[1][0]}', and does not "
                "say which is meant. Give the .meta file of the Saver that you restore with, and --weights."
            )
        if places:
            return self._read(*places[0])
        # Under its own name, unless a Saver puts another variable there.
        keys = [key for key in (node.name, node.attrs.get("shared_name")) if key in self.checkpoint.shapes]
        return next((self.checkpoint.read(key) for key in keys if key not in self._taken), None)

    @cached_property
    def _taken(self) -> set[str]:
        return {place[0] for tensors in self.restored.values() for place in map(self._place, tensors) if place}

    def checked(self, node: Node, value: Array | None) -> Array:
        """Return a variable's value, or refuse it if it is missing, does not fit the graph or is not finite."""
        if value is None:
            raise RefusedError(
                f"The checkpoint '{self.checkpoint.prefix}' has no weights for the variable '{node.name}'. "
                "Give the checkpoint that belongs to this graph with --weights. If it does, its Saver was made before "
                "that layer, and never saved it."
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


def _keep_only_restoring_calls(graph: Graph, library: FunctionDefLibrary) -> None:
    """Inline the function that holds the restore ops of a TensorFlow 2 SavedModel, and drop the rest of the graph."""
    restoring = {f.signature.name for f in library.function if any(proto.op == "RestoreV2" for proto in f.node_def)}
    calls = [node.output() for node in graph if node.attrs.get("f") in restoring]
    kept = [*graph.ancestors(calls, controls=True), *graph.with_op(*VARIABLE_OPS)]
    graph.nodes = {node.name: node for node in kept}
    inline_calls(graph, library)
