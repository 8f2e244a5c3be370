"""Read NumPy files that may be damaged or hostile."""

from __future__ import annotations

import math
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from onnx_rnn.core import limits
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief


def is_numpy_file(path: Path) -> bool:
    """Whether a file starts like an .npy or .npz file. Also true if it cannot be opened, so `read_arrays` says why."""
    try:
        if not path.is_file():
            return True
        with path.open("rb") as file:
            return file.read(6).startswith((b"\x93NUMPY", b"PK\3\4", b"PK\5\6"))
    except OSError:
        return True


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an .npz file by name, or the one of an .npy file under the empty name. Pickles are refused."""
    with _reading_arrays(path):
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                file.seek(0)
                return {"": _read_array(file, path.stat().st_size)}
        with zipfile.ZipFile(path) as archive:
            members = _members(path, archive)
            return {name: _read_array(archive.open(member), member.file_size) for name, member in members.items()}


def unpack_arrays(path: Path, folder: Path) -> dict[str, Path]:
    """Copy each array of an .npz file to an .npy file in `folder`, without holding it in memory."""
    unpacked = {}
    with _reading_arrays(path), zipfile.ZipFile(path) as archive:
        for number, (name, member) in enumerate(_members(path, archive).items()):
            unpacked[name] = folder / f"{number}.npy"
            with archive.open(member) as stored, unpacked[name].open("wb") as copy:
                shutil.copyfileobj(stored, copy)
            np.lib.format.open_memmap(unpacked[name], "r")  # it refuses objects, and an array that is cut short
    return unpacked


def _members(path: Path, archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    for member in archive.infolist():
        limits.check_zip_member(path, member)
        if member.filename == "[Content_Types].xml":
            raise RefusedError(f"'{path}' is an Office document. Save the table as CSV.")
    limits.check_array(f"'{path}'", sum(member.file_size for member in archive.infolist()), path.stat().st_size)
    return {member.filename.removesuffix(".npy"): member for member in archive.infolist()}


@contextmanager
def _reading_arrays(path: Path) -> Iterator[None]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise RefusedError(f"'{path}' is not a regular file. Check the path.")
        yield
    except FileNotFoundError:
        raise RefusedError(f"'{path}' does not exist. Check the path.") from None
    except (
        OSError,
        ValueError,
        TypeError,
        OverflowError,
        EOFError,
        RuntimeError,
        SyntaxError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise RefusedError(
            f"Cannot read '{path}' as NumPy arrays: {brief(error)}. "
            "Write it with numpy.savez, with arrays of numbers or of str, and none of objects."
        ) from error


def _read_array(file: IO[bytes], stored_bytes: int) -> Array:
    formats = np.lib.format
    read_header = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if math.prod(shape) * dtype.itemsize > stored_bytes and not dtype.hasobject:
        raise ValueError(f"an array declares the shape {shape}, and the file is too short for that")
    file.seek(0)
    return formats.read_array(file, allow_pickle=False)
