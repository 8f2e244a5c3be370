"""Tell what a path holds from its content. File extensions are wrong too often to rely on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from onnx_rnn.core import files, limits
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tensorflow.files import compression, pickles
from onnx_rnn.from_tensorflow.files.checkpoint_names import checkpoint_prefix

Format = Literal["hdf5", "json", "tfjs", "zip", "tar", "pickle", "folder", "checkpoint", "protobuf", "text protobuf"]
"""A "tar" may be compressed, and may then turn out to hold a bare file. A "pickle" may be compressed too."""

SHARD_NAME = re.compile(r"group\d+-shard\d+of\d+(\.bin)?")
"""What the TensorFlow.js converter calls a file of weights."""

KNOWN_MODELS = "a Keras file, a SavedModel, a checkpoint, a frozen graph, or a TFLite, TensorFlow.js or ONNX model"

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends a checkpoint's index, and a V1 checkpoint
_STAND_INS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the model itself. Fetch the model with `git lfs pull`"),
    (
        rb"(?i)\s*(<!doctype|<html|<\?xml|<head)",
        "an HTML page, as a failed download leaves. Download the raw file again",
    ),
)
_DAMAGED = (
    *_STAND_INS,
    (rb"\x89HDF", "an HDF5 file that was cut short, or copied as text. Copy it again, in binary mode"),
    (rb"\0{256}", "filled with zeros at its start, as an unfinished download is. Download it again"),
)
_UNOPENED = (
    _STAND_INS[0],
    (rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd", "a 7z, RAR or Zstandard archive. Unpack it, and give the model inside"),
    (rb'\x04"M\x18', "compressed with LZ4. Decompress it with `lz4 -d`, and give the result"),
)
_DEPLOYED = ((rb"(?s)....TFL3", "a TFLite model"), (rb"\x08[\x03-\x0f]\x12", "an ONNX model"))
_NOT_MODELS = (
    *_DAMAGED,
    *_UNOPENED,
    *((start, f"{what}, which holds its own weights. Give it as the source, by itself") for start, what in _DEPLOYED),
    (rb"(backend: \w+\s+)?class_name: ", "an architecture in YAML. Give the same as JSON, from `model.to_json()`"),
    (rb"\x93NUMPY", "a NumPy array, not a model. Data goes with --data"),
)


def detect(path: Path) -> Format:
    with files.reading(path):
        return _detect(path)


def refuse_stand_in(path: Path) -> None:
    """Refuse a Git LFS pointer or an HTML page that a clone or a download left in place of a model's file."""
    with files.reading(path), path.open("rb") as file:
        _refuse_known(path, file.read(256), _STAND_INS)


def refuse_unopened(path: Path) -> None:
    """Refuse a file that may be a model but cannot be opened: a Git LFS pointer, or an unsupported archive."""
    with files.reading(path), path.open("rb") as file:
        _refuse_known(path, file.read(256), _UNOPENED)


def is_tflite_or_onnx(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        head = file.read(8)
        return path.suffix.lower() in (".tflite", ".onnx") or any(re.match(start, head) for start, _ in _DEPLOYED)
    return False


def is_checkpoint_table(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_TABLE_MAGIC)))
        return file.read(len(_TABLE_MAGIC)) == _TABLE_MAGIC


def _refuse_known(path: Path, head: bytes, known: Iterable[tuple[bytes, str]]) -> None:
    for pattern, what in known:
        if re.match(pattern, head.removeprefix(b"\xef\xbb\xbf")):
            raise (DamagedError if (pattern, what) in _DAMAGED else RefusedError)(f"'{path}' is {what}.")


def hdf5_is_cut_short(head: bytes, size: int) -> bool:
    """Whether an HDF5 file is shorter than its header says. `head` is its start, and `size` its length."""
    if not head.startswith(_HDF5_MAGIC):
        return False
    start = {b"\0": 40, b"\1": 44}.get(head[8:9], 28)
    return size < max(64, int.from_bytes(head[start : start + 8], "little"))


def _detect(path: Path) -> Format:
    if path.is_dir():
        os.scandir(path).close()
        return "folder"
    prefix = checkpoint_prefix(path)
    is_member = prefix != path and (not path.name.endswith(".meta") or path.is_file())
    if is_member or (not path.exists() and any(Path(f"{prefix}.{end}").is_file() for end in ("index", "meta"))):
        return "checkpoint"
    if not path.is_file():
        raise RefusedError(
            f"'{path}' {'is not a regular file' if path.exists() else 'does not exist'}. Check the path."
        )
    with path.open("rb") as file:
        return _by_content(path, file.read(4096))


def _packing(path: Path, head: bytes) -> Format | None:
    if head[257:262] == b"ustar":
        return "tar"
    with suppress(*compression.DAMAGE), compression.open_plain(path) as content:
        if pickles.START.match(content.read(256)):
            return "pickle"
    return "tar" if head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) else None


def _is_tfjs(path: Path) -> bool:
    """Whether a JSON file is a TensorFlow.js model. Its author's metadata may come first, and may be long."""
    with path.open("rb") as file:
        return bool(re.search(rb'"modelTopology\\?"\s*:', file.read(limits.CONFIG_BYTES).replace(b"\0", b"")))


def _by_content(path: Path, head: bytes) -> Format:
    if not head:
        raise DamagedError(f"'{path}' is empty. Copy or download it again.")
    if any(head[offset:].startswith(_HDF5_MAGIC) for offset in (0, 512, 1024, 2048)):
        return "hdf5"
    if is_checkpoint_table(path) or head.removeprefix(b"\xef\xbb\xbf").startswith(b"model_checkpoint_path:"):
        return "checkpoint"
    if packing := _packing(path, head):
        return packing
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return "zip"
    _refuse_known(path, head, _NOT_MODELS)
    is_binary = head[0] == 0x0A and b"\x12" in head  # the lengths in a graph's first node can spell the start of JSON
    if not is_binary and re.match(rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[ \t\r\n\0]*(\{[\s\0]*"|"[\0]*\{)', head):
        return "tfjs" if _is_tfjs(path) else "json"
    if re.match(
        rb"(\xef\xbb\xbf)?(?:\s*+#[^\n]*+\n)*+\s*(node|meta_info_def|graph_def|saved_model_schema_version|meta_graphs)\s*[{:]",
        head,
    ):
        return "text protobuf"
    if head[0] in (0x08, 0x0A, 0x12):  # the first field of a SavedModel, a GraphDef or a MetaGraphDef
        return "protobuf"
    raise RefusedError(f"'{path}' is not a model that onnx-rnn knows. Give {KNOWN_MODELS}.")
