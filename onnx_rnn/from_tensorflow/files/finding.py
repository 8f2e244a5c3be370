"""Find every model below a folder, by content. Nothing is parsed here, so no file can crash the search."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from onnx_rnn.core import limits
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.files import compression
from onnx_rnn.from_tensorflow.files.checkpoint_names import checkpoint_files, checkpoint_prefix, named_prefix, step_of
from onnx_rnn.from_tensorflow.files.detect import (
    SHARD_NAME,
    Format,
    detect,
    hdf5_is_cut_short,
    is_checkpoint_table,
    refuse_unopened,
)
from onnx_rnn.from_tensorflow.files.tfjs import tfjs_files

_Kind = Literal["model", "graph", "checkpoint", "architecture", "weights", "other HDF5", "tfjs"]

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_MODEL_PARTS = {*SAVED_MODEL_NAMES, "keras_metadata.pb", "fingerprint.pb", "variables", "assets", "assets.extra"}
_KERAS_FOLDER_PARTS = {"config.json", "metadata.json", "model.weights.h5", "assets"}
_MODEL_NAME = re.compile(r"(?is).*\.(h5|hdf5|keras|pb|ckpt)(\.(gz|bz2|xz))?")
_IN_PICKLED_MODELS = (b"_unpickle_model", b"model_from_bytecode", b"keras.engine.", b"keras_version", b"saved_model.pb")
_ARCHIVE_NAME = re.compile(r"(?is).*\.(zip|tgz|tar(\.(gz|bz2|xz))?)")


@dataclass(frozen=True)
class Found:
    """A model. `source` is what to convert, and `named_after` is the file that gives the output its name."""

    source: Path
    named_after: Path
    weights: Path | None = None
    """The file that goes with an architecture."""
    is_tfjs: bool = False
    """Such a model is most often an export of another one, so it gives way to any other."""

    @property
    def pairing(self) -> str:
        """What was assumed in choosing `weights`."""
        return f"The weights '{self.named_after.name}' belong to the architecture '{self.source.name}' beside them."


@dataclass(frozen=True)
class PassedOver:
    """Something that looks like a model and is not converted."""

    path: Path
    reason: str


def saved_model_file(folder: Path) -> Path | None:
    return next((folder / name for name in SAVED_MODEL_NAMES if os.path.isfile(folder / name)), None)


def is_keras_folder(folder: Path) -> bool:
    return os.path.isfile(folder / "config.json") and os.path.isfile(folder / "model.weights.h5")


def model_parts(folder: Path) -> set[str]:
    """The names of the members that make a folder one model. The set is empty if it is not one."""
    return _SAVED_MODEL_PARTS if saved_model_file(folder) else _KERAS_FOLDER_PARTS if is_keras_folder(folder) else set()


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def is_named_as_model(path: Path) -> bool:
    return bool(_MODEL_NAME.fullmatch(path.name))


def checkpoints_in(folder: Path) -> set[Path]:
    """The prefixes of a folder's checkpoints. The contents are checked, since other programs use these endings too."""
    members = (path for ending in ("index", "meta") for path in folder.glob(f"*.{ending}"))
    return {checkpoint_prefix(path) for path in members if _kind(path) == "checkpoint"}


def find_models(
    root: Path, left_out: Collection[Path] = (), is_other: Callable[[Path], bool] = lambda path: False
) -> Iterator[Found | PassedOver]:
    """Search `root` and its subfolders, except hidden names, links to folders and the folders in `left_out`.

    `is_other` recognises the files that are models in a format which is not TensorFlow's.
    """
    pending = [root]
    while pending:
        folder = pending.pop()
        try:
            members = sorted(p for p in folder.iterdir() if not is_hidden(p.name))
        except OSError:
            yield Found(folder, folder)  # opening it gives the cause
            continue
        if parts := model_parts(folder):
            yield Found(folder, folder)
            members = [path for path in members if path.name not in parts]
        folders = [path for path in members if os.path.isdir(path) and path not in left_out]
        yield from (PassedOver(path, "A link to a folder is not followed.") for path in folders if path.is_symlink())
        others = list(filter(is_other, members))
        yield from _among_files(folder, [path for path in members if not os.path.isdir(path) and path not in others])
        yield from (Found(path, path) for path in others)
        pending += [path for path in reversed(folders) if not path.is_symlink()]


def _among_files(folder: Path, paths: list[Path]) -> Iterator[Found | PassedOver]:
    kinds = {path: _kind(path) for path in paths}
    by_kind = {kind: [path for path in paths if kinds[path] == kind] for kind in set(kinds.values())}
    graphs = by_kind.get("graph", [])
    prefixes = {checkpoint_prefix(path) for path in by_kind.get("checkpoint", ())}
    if prefixes:
        graphs = [path for path in graphs if path.name != "graph.pbtxt" and checkpoint_prefix(path) not in prefixes]
    if graphs:  # a checkpoint with no graph of its own holds the weights of one of these
        prefixes = {prefix for prefix in prefixes if os.path.isfile(f"{prefix}.meta")}
    yield from _latest_checkpoints(folder, prefixes)
    yield from (Found(path, path) for path in (*graphs, *by_kind.get("model", ())))
    yield from (Found(path, path, is_tfjs=True) for path in by_kind.get("tfjs", ()))
    yield from _pairs(by_kind.get("architecture", []), by_kind.get("weights", []), by_kind.get("model", []))
    for path in by_kind.get("other HDF5", ()):
        yield PassedOver(path, "This HDF5 file holds neither a Keras model nor Keras weights.")
    for path in filter(os.path.isfile, by_kind.get(None, ())):
        try:
            refuse_unopened(path)
        except RefusedError as error:
            yield PassedOver(path, str(error))


def _kind(path: Path) -> _Kind | None:
    """What a file holds. An unreadable one that is named like a model counts as one, so that its damage is reported."""
    if SHARD_NAME.fullmatch(path.name):  # its numbers may spell the start of any format
        return None
    is_named_so = is_named_as_model(path) or _ARCHIVE_NAME.fullmatch(path.name)
    return _kind_by_content(path) or ("model" if is_named_so else None)


def _kind_by_content(path: Path) -> _Kind | None:
    try:
        return _kind_of_format(path, detect(path))
    except (RefusedError, ValueError, *compression.DAMAGE):
        return None


def _kind_of_format(path: Path, found: Format) -> _Kind | None:
    if found in ("zip", "tar"):
        return None if found == "zip" and path.suffix == ".npz" else "model"
    if found == "pickle":
        return "model" if _mentions_model(path) else None
    if found == "tfjs":
        return "tfjs"
    if found == "text protobuf":
        return "graph"
    if found == "checkpoint" and not path.name.endswith(".meta"):
        is_lone_index = path.name.endswith(".index") and len(checkpoint_files(checkpoint_prefix(path))) < 2
        return None if path.name == "checkpoint" or (is_lone_index and not is_checkpoint_table(path)) else "checkpoint"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if found == "hdf5":
            if content.find(b"model_config\0") >= 0 or hdf5_is_cut_short(content[:64], len(content)):
                return "model"
            has_weights = any(content.find(name) >= 0 for name in (b"layer_names", b"\0vars\0"))
            return "weights" if has_weights else "other HDF5"
        head = content[: 1 << 16]
    if found == "json":
        return "architecture" if b"class_name" in head.replace(b"\0", b"") else None
    if not re.search(rb"\x05dtype|\x0bPlaceholder|\x05Const", head):  # every graph starts with one of these
        return None
    return "checkpoint" if found == "checkpoint" else "graph"


def _mentions_model(pickle: Path) -> bool:
    """Whether a pickle may hold a model. Most hold a scaler, a tokenizer or data."""
    with compression.open_plain(pickle) as content:
        window = b""
        for _ in range(limits.EXPANSION_FREE_BYTES >> 20):
            window = window[-32:] + (chunk := content.read(1 << 20))
            if not chunk or any(word in window for word in _IN_PICKLED_MODELS):
                return bool(chunk)
    return False


def _latest_checkpoints(folder: Path, prefixes: set[Path]) -> Iterator[Found | PassedOver]:
    """The latest checkpoint of each training run. The names of one run differ only in the step at their end."""
    runs: dict[str, list[Path]] = {}
    for prefix in sorted(prefixes):
        runs.setdefault(re.sub(r"-\d+$", "", prefix.name), []).append(prefix)
    named = named_prefix(folder) if prefixes else None
    for steps in runs.values():
        latest = named if named and named in steps else max(steps, key=step_of)
        yield Found(latest, latest)
        reason = f"Of this run's checkpoints, '{latest.name}' is the one converted."
        yield from (PassedOver(prefix, reason) for prefix in steps if prefix != latest)


def _pairs(architectures: list[Path], weights: list[Path], models: list[Path]) -> Iterator[Found | PassedOver]:
    """Pair each weights file with the folder's only architecture, or with the only one of a matching name.

    Nothing else is guessed, since weights load without an error into any architecture with the same shapes.
    """
    unused, has_unpaired_weights = dict.fromkeys(architectures), False
    for path in weights:
        fitting = [other for other in architectures if len(architectures) == 1 or _subject(other) == _subject(path)]
        if len(fitting) == 1:
            unused.pop(fitting[0], None)
            yield Found(fitting[0], path, weights=path)
        else:
            has_unpaired_weights = True
            yield Found(path, path)
    for path in unused:
        if has_unpaired_weights:
            yield PassedOver(path, "An architecture without weights. Each weights file beside it is tried with it.")
        elif any(len(architectures) == 1 or _subject(path) == _subject(model) for model in models):
            yield PassedOver(path, "An architecture without weights, beside a whole model.")
        else:
            yield Found(path, path)


def _subject(path: Path) -> list[str]:
    """The words that identify a model in a file's name: ["tagger"] for "tagger_weights.h5"."""
    words = re.findall(r"[^\W_]+", path.stem.lower())
    return [word for word in words if word not in ("model", "weights", "architecture", "arch", "config")]


def partners_of(path: Path) -> list[Path]:
    """The files that may hold the architecture for a file of weights, or the weights for an architecture."""
    wanted = {"weights": ("architecture", "model"), "architecture": ("weights", "model")}.get(_kind(path) or "")
    with suppress(OSError):
        others = sorted(filter(os.path.isfile, path.parent.iterdir())) if wanted else []
        unpacked = (one for one in others if not _ARCHIVE_NAME.fullmatch(one.name))
        return [one for one in unpacked if _kind_by_content(one) in (wanted or ())]
    return []


def files_of(source: Path) -> list[Path]:
    """Every file that reading `source` may open. The list may include some that it does not open."""
    if source.name in SAVED_MODEL_NAMES:
        source = source.parent
    if os.path.isdir(source):
        assets = sorted((source / "assets").rglob("*"))
        if saved_model_file(source):
            variables = checkpoint_files(source / "variables" / "variables")
            return [source / name for name in SAVED_MODEL_NAMES] + variables + assets
        if is_keras_folder(source):
            return [source / name for name in sorted(_KERAS_FOLDER_PARTS)] + assets
        return sorted(Path(folder, name) for folder, _, names in os.walk(source) for name in names)
    kind = detect(source)
    if kind == "tfjs":
        return tfjs_files(source)
    if kind not in ("checkpoint", "protobuf", "text protobuf"):
        return [source]
    folder, prefixes = source.parent, [checkpoint_prefix(source)]
    if kind != "checkpoint" or source.name == "checkpoint":  # these take the folder's latest weights
        prefixes += [folder / "checkpoint", *filter(None, [named_prefix(folder)])]
        prefixes += sorted(sorted(checkpoints_in(folder)), key=step_of)[-1:]
    if kind != "checkpoint":  # a SavedModel's graph under another name
        prefixes.append(folder / "variables" / "variables")
    related = [source, folder / "graph.pbtxt"]
    if prefixes[0].name == "variables":
        related.append(folder.parent / "saved_model.pb")
    return related + [path for prefix in prefixes for path in (Path(f"{prefix}.meta"), *checkpoint_files(prefix))]
