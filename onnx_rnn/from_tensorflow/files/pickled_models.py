"""Take the Keras model out of a pickle, as an ordinary model file.

| Written by | What the pickle holds |
| --- | --- |
| Keras 2.11 and later | the bytes of a `.keras` archive |
| Keras 2.6 to 2.10 | the bytes of a tar archive of a SavedModel |
| standalone Keras 2.2.3 to 2.3 | dictionaries laid out like an HDF5 file, in which each array is a pickle again |
| a common workaround for other versions | the bytes of an HDF5 file |
"""

from __future__ import annotations

import io
import mmap
import re
import zipfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

import h5py
import numpy as np

from onnx_rnn.core import limits
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.refusals import DamagedError, NoModelError
from onnx_rnn.from_tensorflow.files import keras_config
from onnx_rnn.from_tensorflow.files.archives import copy_plain, refusing_damage, unpack
from onnx_rnn.from_tensorflow.files.pickles import Call, as_bytes, read_pickles

_MODEL_MAKER = re.compile(r".*keras\.(src\.)?((engine|models)\.(\w+\.)?(Sequential|Functional|Model)|.*_bytecode)")
_PLUMBING = re.compile(r"(.*\.)?joblib\.|numpy|_|builtins|copy_?reg|collections|dill|cloudpickle")
_PYTORCH_MAGIC = 0x1950A86A20F9469CFC6C
_SAVE_IT = "If you trust the file, load it in the Python environment that wrote it, and call `model.save('model.h5')`"


def extract_model(path: Path, folder: Path, notes: Notes) -> None:
    """Write the pickle's one model into `folder`."""
    with refusing_damage(path), refusing_malformed(f"The pickle '{path}'"):
        roots = _read(path, folder.with_suffix(".plain"))
        values = list(_walk(roots[0] if len(roots) == 1 else roots))
        models = [(place, value) for place, value in values if _is_model(value)]
        if not models:
            raise _without_model(path, [value for _, value in values])
        if len(models) > 1:
            raise RefusedError(
                f"'{path}' holds {len(models)} models: {', '.join(place for place, _ in models[:10])}. "
                f"{_SAVE_IT} on the one that you want."
            )
        ((place, model),) = models
        if isinstance(model, dict):
            _write_hdf5(model, folder / "model.h5", path.stat().st_size)
        else:
            _write_file(as_bytes(model), folder, path)
    if len(roots) > 1 or not _makes_model(roots[0]):
        others = _class_names([value for _, value in values])
        notes.add(
            "warning",
            f"Only the pickle's Keras model{place and f' at {place}'} is converted. "
            f"The rest{others and f' ({others})'} is not, so apply any scaling or tokenizing yourself.",
        )


def _read(path: Path, plain: Path) -> list[Any]:
    copy_plain(path, plain)
    with plain.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            return read_pickles(cast("IO[bytes]", content))
        except ValueError as error:
            if content.tell() < len(content):
                raise
            raise DamagedError(
                f"The pickle '{path}' is cut short, so nothing can load it. Either it was not copied whole, or `dump` "
                "failed halfway, as it does for most tf.keras models before 2.6. Look for a copy from `model.save()`."
            ) from error


def _walk(root: Any) -> Iterator[tuple[str, Any]]:
    """Each value once, with the keys and indices that lead to it, such as "['models'][0]"."""
    pending, seen = deque([("", root, False)]), {id(root)}
    while pending:
        place, value, is_in_model = pending.popleft()
        yield place, value
        is_in_model = is_in_model or _makes_model(value)
        for step, member in _members(value, seen):
            if isinstance(member, Call | dict | list | str | bytes | bytearray) and id(member) not in seen:
                seen.add(id(member))
                pending.append((place if is_in_model or len(place) > 80 else place + step, member, is_in_model))


def _members(value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"[{key[:40]!r}]" if isinstance(key, str) else "[...]", item) for key, item in value.items())
    elif isinstance(value, list):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, Call):
        for part in (value.arguments, value.state, value.items):
            if not isinstance(part, list):
                yield "", part
            elif id(part) not in seen:  # any number of calls may share one long list
                seen.add(id(part))
                yield from (("", item) for item in part)


def _is_model(value: Any) -> bool:
    if isinstance(value, dict):
        return {"model_config", "model_weights", "_is_group"} <= value.keys()
    if not isinstance(value, str | bytes | bytearray) or len(value) < 512:
        return False
    head = value[:262].encode("latin-1", "replace") if isinstance(value, str) else value[:262]
    if head.startswith(b"PK\3\4"):
        return _is_model_archive(as_bytes(value))
    return head.startswith(b"\x89HDF") or (head[257:] == b"ustar" and b"saved_model.pb" in as_bytes(value))


def _is_model_archive(content: bytes) -> bool:
    """Keras 3 pickles a lone optimizer, metric or layer as such an archive too."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "config.json" not in archive.namelist():
            return False
        limits.check_zip_member(Path("the pickle"), archive.getinfo("config.json"))
        with archive.open("config.json") as file:
            config = keras_config.parse(file.read(limits.CONFIG_BYTES + 1))
    return not re.match(r"keras\.(src\.)?(optimizers|metrics|losses|layers)", str(config.get("module")))


def _makes_model(value: Any) -> bool:
    return isinstance(value, Call) and bool(_MODEL_MAKER.fullmatch(value.name))


def _write_file(content: bytes, folder: Path, path: Path) -> None:
    if content.startswith(b"\x89HDF"):
        (folder / "model.h5").write_bytes(content)
        return
    archive = folder.with_suffix(".archive")
    archive.write_bytes(content)
    try:
        unpack(archive, folder, is_zip=content.startswith(b"PK"))
    except RefusedError as error:
        raise type(error)(str(error).replace(str(archive), str(path))) from error
    if (folder / "variables.h5").is_file():  # the name in Keras 2.11
        (folder / "variables.h5").replace(folder / "model.weights.h5")
    if (folder / "saved_model.pb").is_file() and not any(folder.glob("variables/*")):
        raise RefusedError(
            f"'{path}' holds a Keras model's graph but no weights, so not even Keras can load it. Keras 2.6 to 2.10 "
            "leave the variables out of a pickle on Windows. Look for a copy from `model.save()`, or train it again."
        )


def _write_hdf5(model: dict[str, Any], path: Path, stored_bytes: int) -> None:
    """Write the file that `model.save()` would have written."""
    layers, total = model["model_weights"], 0
    with h5py.File(path, "w") as file:
        root = file.create_group("model_weights")
        for key in ("model_config", "keras_version", "backend"):
            file.attrs[key] = as_bytes(model[key]).decode()
        root.attrs["layer_names"] = names = _names(layers["layer_names"])
        for name in names:
            group = root.create_group(name)
            group.attrs["weight_names"] = weights = _names(layers[name]["weight_names"])
            for weight in weights:
                group[weight] = array = _array(read_pickles(io.BytesIO(as_bytes(layers[name][weight])))[0])
                total += array.nbytes
                limits.check_array("The pickle", total, stored_bytes)


def _names(values: list[Any]) -> list[str]:
    if len(values) > limits.ARCHIVE_MEMBERS:
        raise ValueError(f"it lists {len(values):,} layers or weights")
    return [as_bytes(value)[: limits.PICKLE_NAME].decode() for value in values]


def _array(call: Call) -> Array:
    _, shape, dtype, is_fortran, content = call.state
    if not re.fullmatch(r"[fiub][1248]", code := dtype.arguments[0]):
        raise ValueError("a weight holds no numbers")
    numbers = np.frombuffer(as_bytes(content), np.dtype(code).newbyteorder(dtype.state[1]))
    return numbers.reshape(shape, order="F" if is_fortran else "C")


def _class_names(values: list[Any]) -> str:
    """The first few classes that mean something to the user."""
    calls = (value for value in values if isinstance(value, Call) and not _makes_model(value))
    names = (call.name for call in calls if call.name.startswith("__main__") or not _PLUMBING.match(call.name))
    return ", ".join(list(dict.fromkeys(name.rpartition(".")[2] for name in names))[:4])


def _without_model(path: Path, values: list[Any]) -> RefusedError:
    """The refusal that says what the pickle holds instead."""
    calls = [value for value in values if isinstance(value, Call)]
    first = values[0][0] if isinstance(values[0], list) and values[0] else values[0]
    if first == _PYTORCH_MAGIC or any(call.name.startswith("torch.") for call in calls):
        return NoModelError(
            f"'{path}' is a PyTorch file. Export it with torch.onnx; onnx-rnn reads TensorFlow and Keras."
        )
    if any(map(_makes_model, calls)):
        return RefusedError(
            f"'{path}' holds the Python objects of a Keras model, and not a saved model, so only unpickling could "
            f"read it. That can run any code, and onnx-rnn never does it. {_SAVE_IT}."
        )
    names, has_matrices = _class_names(calls), any(map(_is_matrix, calls))
    if has_matrices and any(map(_is_architecture, values)):
        return RefusedError(
            f"'{path}' holds an architecture and loose arrays, which only its author's code puts together. If you "
            "trust the file, load it, build the model, call `set_weights()`, and pass it to onnx_rnn.convert()."
        )
    if has_matrices and not names:
        return NoModelError(
            f"'{path}' holds NumPy arrays but no Keras model. If they are weights from `get_weights()`, build the "
            "architecture in Python, call `set_weights()`, and pass the model to onnx_rnn.convert()."
        )
    return NoModelError(
        f"'{path}' is a pickle that holds no Keras model, only "
        f"{names or 'plain data, such as a vocabulary or a training history'}. Give the model's own file."
    )


def _is_architecture(value: Any) -> bool:
    """Whether this is from `to_json()` or `get_config()`."""
    if isinstance(value, dict):
        return {"class_name", "config"} <= value.keys()
    return isinstance(value, str) and value.startswith("{") and '"class_name"' in value


def _is_matrix(call: Call) -> bool:
    """Whether this is an array of two or more axes, as pickle or joblib writes it."""
    if call.name.endswith("NumpyArrayWrapper"):
        return len(call.state["shape"]) > 1
    if call.name.endswith("numeric._frombuffer") and call.arguments:
        return len(call.arguments[2]) > 1
    return call.name.endswith("multiarray._reconstruct") and bool(call.state) and len(call.state[1]) > 1
