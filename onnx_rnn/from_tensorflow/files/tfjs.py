"""Read the files of a TensorFlow.js model: its model.json, and the shards that hold its weights."""

from __future__ import annotations

import io
import math
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from onnx_rnn.core import files, limits
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tensorflow.files import keras_config
from onnx_rnn.from_tensorflow.files.detect import SHARD_NAME, refuse_stand_in
from onnx_rnn.from_tensorflow.files.keras_config import Config

_PLAIN = {"float32": "<f4", "int32": "<i4", "bool": "?", "complex64": "<c8"}
_QUANTIZED = {"uint8": "u1", "uint16": "<u2", "float16": "<f2"}
_LENGTH_BYTES = 4
"""Each string is stored after its length."""


@dataclass(frozen=True)
class TfjsModel:
    path: Path
    """Of its model.json."""
    document: Config

    @property
    def topology(self) -> Config:
        return dict(self.document["modelTopology"])

    @property
    def is_graph(self) -> bool:
        return "node" in self.topology

    @property
    def architecture(self) -> Config:
        """That of a layers model."""
        return keras_config.as_architecture(self.topology.get("model_config") or self.topology)

    @property
    def keras_version(self) -> str | None:
        """The Keras that a layers model was converted from. None if TensorFlow.js saved it, or it does not say."""
        stated = self.topology.get("keras_version") or self.document.get("generatedBy")
        found = re.fullmatch(r"(?:keras v)?([123]\..*)", str(stated))
        return found and found[1]

    @property
    def was_saved_by_tfjs(self) -> bool:
        return "tfjs-layers" in str(self.topology.get("keras_version") or self.document.get("generatedBy"))

    @property
    def producer(self) -> str:
        writer = self.document.get("convertedBy") or self.topology.get("keras_version") or ""
        release = re.search(r"(?:tfjs-layers|Converter) v?(\d[\w.]*)", str(writer))
        origin = f", from Keras {self.keras_version}" if self.keras_version and not self.is_graph else ""
        return f"TensorFlow.js{f' {release[1]}' if release else ''}{origin}"

    @property
    def groups(self) -> list[Config]:
        """Each lists some weights, and the shards that hold them end to end."""
        return list(self.document.get("weightsManifest") or ())

    @property
    def files(self) -> list[Path]:
        return [self.path, *(self._shard(name) for group in self.groups for name in group["paths"])]

    @property
    def weight_names(self) -> list[str]:
        return [entry["name"] for group in self.groups for entry in group["weights"] if _is_the_models(entry)]

    def _shard(self, name: str) -> Path:
        folder, written = self.path.parent, PureWindowsPath(name)
        path = folder.joinpath(*written.parts)
        is_inside = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
        if written.anchor or ".." in written.parts or ":" in name or not is_inside:
            raise RefusedError(
                f"'{self.path}' takes weights from '{name}', which leads out of its folder. Copy the shard into that "
                'folder, and list it by its name under "paths".'
            )
        return path

    def check_shards(self) -> None:
        """Refuse shards that are missing or of the wrong size, before any is read."""
        if repeated := [path for path, count in Counter(self.files).items() if count > 1]:
            raise RefusedError(f"'{self.path}' lists the shard '{repeated[0].name}' twice. Export the model again.")
        for group in self.groups:
            shards, entries = [self._shard(name) for name in group["paths"]], group["weights"]
            stored, listed = sum(map(self._size_of, shards)), sum(map(_least_bytes, entries))
            if stored < listed or (stored > listed and all(entry["dtype"] != "string" for entry in entries)):
                raise self._wrong_size(shards, stored, listed)
        if sum(map(self._size_of, self.files[1:])) > limits.PROTO_BYTES:
            raise RefusedError(
                f"The shards of '{self.path}' are larger than the limit of {limits.PROTO_BYTES:,} bytes. "
                "Give the model that it was converted from."
            )

    @refusing_malformed("The list of weights")
    def weights(self) -> list[tuple[str, Array]]:
        """The name and the value of each weight, as TensorFlow.js decodes it. The optimizer's are left out."""
        return [weight for group in self.groups for weight in self._read_group(group)]

    def _read_group(self, group: Config) -> list[tuple[str, Array]]:
        shards, entries = [self._shard(name) for name in group["paths"]], group["weights"]
        content = io.BytesIO(b"".join(files.read_bounded(shard, limits.PROTO_BYTES) for shard in shards))
        values = [_decode(entry, content) for entry in entries]
        if content.tell() != (stored := len(content.getbuffer())):
            raise self._wrong_size(shards, stored, content.tell())
        return [(entry["name"], value) for entry, value in zip(entries, values, strict=True) if _is_the_models(entry)]

    def _size_of(self, shard: Path) -> int:
        if not os.path.isfile(shard):
            raise RefusedError(f"The shard '{shard}' is missing. Copy it there, under the name that '{self.path}' has.")
        refuse_stand_in(shard)
        return shard.stat().st_size

    def _wrong_size(self, shards: list[Path], stored: int, listed: int) -> RefusedError:
        names = ", ".join(shard.name for shard in shards[:3]) + ", ..." * (len(shards) > 3)
        return DamagedError(
            f"'{self.path}' lists {listed:,} bytes of weights, but its shards ({names}) hold {stored:,}. They are cut "
            "short, damaged or from another export. Copy all of the model's files again, in binary mode."
        )


@refusing_malformed("The TensorFlow.js model")
def read_tfjs(path: Path) -> TfjsModel:
    document = keras_config.parse_json(files.read_bounded(path, limits.CONFIG_BYTES))
    if not (isinstance(document, dict) and isinstance(document.get("modelTopology"), dict)):
        raise RefusedError(f"'{path}' has no \"modelTopology\". Give the model.json that TensorFlow.js loads.")
    model = TfjsModel(path, document)
    if not model.weight_names:
        raise RefusedError(f"'{path}' lists no weights. Give the model.json that was saved together with its shards.")
    return model


def tfjs_files(path: Path) -> list[Path]:
    """A model.json and its shards, or the file alone if it is damaged."""
    with suppress(RefusedError), refusing_malformed("The list of weights"):
        return read_tfjs(path).files
    return [path]


def refuse_shard(path: Path) -> None:
    """A shard is bare numbers, so only its name and the model.json beside it can show what it is."""
    is_named_so = SHARD_NAME.fullmatch(path.name)
    if not (os.path.isfile(path) and (is_named_so or path.suffix == ".bin")):
        return
    owner = next((other for other in sorted(path.parent.glob("*.json")) if path in tfjs_files(other)), None)
    if owner or is_named_so:
        advice = f"Give '{owner}'." if owner else "Put its model.json beside it, and give that."
        raise RefusedError(f"'{path}' is a shard of a TensorFlow.js model. {advice}")


def _is_the_models(entry: Config) -> bool:
    return entry.get("group") != "optimizer"


def _count(entry: Config) -> int:
    if not all(type(size) is int and size >= 0 for size in entry["shape"]):
        raise ValueError(f"'{entry['name']}' has the shape {entry['shape']}")
    return int(math.prod(entry["shape"]))


def _stored_type(entry: Config) -> np.dtype[Any]:
    name, types = (entry["quantization"]["dtype"], _QUANTIZED) if "quantization" in entry else (entry["dtype"], _PLAIN)
    if name not in types:
        raise RefusedError(
            f"The weight '{entry['name']}' is stored as {name}, which TensorFlow.js does not read. "
            "Export the model again."
        )
    return np.dtype(types[name])


def _least_bytes(entry: Config) -> int:
    return _count(entry) * (_LENGTH_BYTES if entry["dtype"] == "string" else _stored_type(entry).itemsize)


def _decode(entry: Config, content: io.BytesIO) -> Array:
    if entry["dtype"] == "string":
        return np.array([_next_string(content) for _ in range(_count(entry))], object).reshape(entry["shape"])
    values = np.frombuffer(content.read(_least_bytes(entry)), _stored_type(entry)).reshape(entry["shape"])
    if "quantization" in entry and values.dtype.kind == "u":
        values = values * np.float64(entry["quantization"]["scale"] + 0) + (entry["quantization"]["min"] + 0)
        values = np.floor(values + 0.5) if entry["dtype"] == "int32" else values
    return np.asarray(values, _PLAIN[entry["dtype"]])


def _next_string(content: io.BytesIO) -> bytes:
    length = int.from_bytes(prefix := content.read(_LENGTH_BYTES), "little")
    if len(text := content.read(length)) < length or len(prefix) < _LENGTH_BYTES:
        raise ValueError("a string is cut short")
    return text
