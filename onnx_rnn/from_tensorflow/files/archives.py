"""Unpack zip and tar archives and compressed files, refusing unsafe paths, links and huge expansion."""

from __future__ import annotations

import errno
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from onnx_rnn.core import limits
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tensorflow.files import compression

_DAMAGE = (*compression.DAMAGE, zipfile.BadZipFile, tarfile.TarError, RuntimeError, ValueError, OverflowError)
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    is_folder: bool
    is_regular: bool
    open: Callable[[], IO[bytes] | None]


def unpack(archive: Path, folder: Path, *, is_zip: bool) -> None:
    with refusing_damage(archive):
        if compression.is_compressed(archive):
            _decompress(archive, folder)
        else:
            _extract(archive, _zip_members(archive) if is_zip else _tar_members(archive), folder)


@contextmanager
def refusing_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise RefusedError(f"There is no room to unpack '{archive}'. Point TMPDIR at a larger disk.") from error
        raise DamagedError(
            f"Cannot unpack '{archive}' ({brief(error)}). If it is truncated or damaged, copy or download it again."
        ) from error


def copy_plain(path: Path, target: Path) -> None:
    """Copy a file, and decompress it if it is compressed, within the limit on expansion."""
    with compression.open_plain(path) as content:
        _copy(content, target, path, 0)


def _decompress(archive: Path, folder: Path) -> None:
    """Decompress into a temporary file, and then unpack that if it is a tar archive.

    Reading to the end tests the checksum. It also applies our size limit, which tarfile would not do for headers.
    """
    plain = folder.with_name(f"{folder.name}.plain")
    copy_plain(archive, plain)
    with plain.open("rb") as file:
        is_tar = file.read(262)[257:] == b"ustar"
    if is_tar:
        _extract(archive, _tar_members(plain), folder)
        plain.unlink()
    else:
        plain.rename(folder / (archive.stem.lstrip(".") or "model"))


def _extract(archive: Path, members: Iterator[_Member], folder: Path) -> None:
    total = 0
    for count, member in enumerate(members):
        if count >= limits.ARCHIVE_MEMBERS:
            raise RefusedError(
                f"'{archive}' exceeds the limit of {limits.ARCHIVE_MEMBERS:,} members. Unpack it yourself."
            )
        if member.is_folder:
            continue
        name = PurePosixPath(member.name.replace("\\", "/"))
        if PureWindowsPath(member.name).anchor or ".." in name.parts or not member.is_regular:
            raise RefusedError(
                f"'{archive}' is unsafe: its member '{member.name}' is a link or would land outside the archive. "
                "Pack the model's own files again."
            )
        if len(name.parts) > limits.ARCHIVE_DEPTH:
            raise RefusedError(
                f"'{archive}' nests folders deeper than the limit of {limits.ARCHIVE_DEPTH}. Pack the model alone."
            )
        limits.check_array(f"'{archive}'", total + member.size, archive.stat().st_size)
        if "__MACOSX" not in name.parts and not name.name.startswith("._") and (content := member.open()):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with content:
                total = _copy(content, folder / name, archive, total)


def _copy(content: IO[bytes], target: Path, archive: Path, total: int) -> int:
    """Copy within the limit on expansion. Returns `total`, the bytes unpacked so far, plus those written."""
    stored = archive.stat().st_size
    with target.open("wb") as file:
        while chunk := content.read(_CHUNK_BYTES):
            total += len(chunk)
            limits.check_array(f"'{archive}'", total, stored)
            file.write(chunk)
    return total


def _zip_members(path: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            if info.filename.endswith("/data.pkl") and f"{info.filename[:-8]}version" in archive.NameToInfo:
                raise RefusedError(
                    f"'{path}' is a PyTorch file. Export it with torch.onnx; onnx-rnn reads TensorFlow and Keras."
                )
            limits.check_zip_member(path, info)
            is_folder, is_link = info.filename.endswith(("/", "\\")), stat.S_ISLNK(info.external_attr >> 16)
            yield _Member(info.filename, info.file_size, is_folder, not is_link, partial(archive.open, info))


def _tar_members(path: Path) -> Iterator[_Member]:
    with tarfile.open(path, "r:") as archive:
        for info in archive:
            yield _Member(info.name, info.size, info.isdir(), info.isfile(), partial(archive.extractfile, info))
        end = archive.offset
    with path.open("rb") as file:  # tarfile takes a header that is cut short or damaged for the end
        file.seek(end)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError(f"it breaks off after {end:,} bytes")
