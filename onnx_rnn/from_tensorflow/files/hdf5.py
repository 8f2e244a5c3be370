"""Open an HDF5 file only after checking that it refers to no other file, and that its arrays fit in memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from onnx_rnn.core import limits
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tensorflow.files import keras_config as configs
from onnx_rnn.from_tensorflow.files.keras_config import Config

# Any other filter would make HDF5 load a plugin.
_BUILT_IN_FILTERS = {
    getattr(h5py.h5z, f"FILTER_{name}")
    for name in ("DEFLATE", "SHUFFLE", "FLETCHER32", "SZIP", "NBIT", "SCALEOFFSET", "LZF")
}


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            _vet(file)
            yield file
    except (OSError, RuntimeError, KeyError, UnicodeError) as error:
        raise DamagedError(
            f"'{path.name}' is a truncated or damaged HDF5 file ({brief(error)}). Copy or download it again."
        ) from error


def _vet(file: h5py.File) -> None:
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    for name, kind in links:
        if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            raise _reaches_outside(text(name), "an external link to another file")
    declared = 0
    for name, kind in links:
        if kind == h5py.h5l.TYPE_HARD and isinstance(dataset := file[name], h5py.Dataset):
            if dataset.is_virtual or dataset.external:
                raise _reaches_outside(text(name), "stored externally, in another file")
            properties = dataset.id.get_create_plist()
            if any(properties.get_filter(i)[0] not in _BUILT_IN_FILTERS for i in range(properties.get_nfilters())):
                raise RefusedError(f"'{text(name)}' needs an HDF5 compression plugin. Repack the file with h5repack.")
            size = (dataset.size or 0) * dataset.dtype.itemsize
            limits.check_array(f"'{text(name)}', of shape {dataset.shape},", size, dataset.id.get_storage_size())
            declared += size
    limits.check_array("The HDF5 file", declared, file.id.get_filesize())


def _reaches_outside(name: str, what: str) -> RefusedError:
    return RefusedError(f"'{name}' is {what}, and a model may not read outside itself. Save it as a single file.")


def text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def text_attribute(group: h5py.Group, name: str) -> str | None:
    return text(group.attrs[name]) if name in group.attrs else None


def name_list(group: h5py.Group, name: str) -> list[str]:
    """A list of names. Keras splits a long one over `name0`, `name1` and so on."""
    if name in group.attrs:
        return [text(item) for item in group.attrs[name]]
    names, part = [], 0
    while f"{name}{part}" in group.attrs:
        names += [text(item) for item in group.attrs[f"{name}{part}"]]
        part += 1
    return names


def hdf5_architecture(path: Path) -> tuple[Config | None, str | None]:
    """The configuration, unless the file holds only weights, and the version of Keras if it says."""
    with open_hdf5(path) as file:
        document, version = text_attribute(file, "model_config"), text_attribute(file, "keras_version")
    return None if document is None else configs.parse(document), version
