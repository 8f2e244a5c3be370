"""Unpack zip and tar archives, trusting nothing that they say."""

from __future__ import annotations

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from onnx_rnn import limits
from onnx_rnn.errors import RefusedError, brief

_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    is_regular: bool
    open: Callable[[], IO[bytes] | None]


def unpack(archive: Path, folder: Path, *, is_zip: bool) -> None:
    total = 0
    try:
        for count, member in enumerate(_zip_members(archive) if is_zip else _tar_members(archive)):
            if count >= limits.ARCHIVE_MEMBERS:
                raise RefusedError(
                    f"'{archive}' exceeds the limit of {limits.ARCHIVE_MEMBERS:,} members. Unpack it yourself."
                )
            name = PurePosixPath(member.name.replace("\\", "/"))
            if name.is_absolute() or ".." in name.parts or not member.is_regular:
                raise RefusedError(
                    f"'{archive}' is unsafe: its member '{member.name}' is a link or would land outside the archive. "
                    "Pack the model's own files again."
                )
            total += member.size
            limits.check_array(f"'{archive}'", total, archive.stat().st_size)
            if "__MACOSX" not in name.parts and not name.name.startswith("._") and (content := member.open()):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with content, (folder / name).open("wb") as target:
                    shutil.copyfileobj(content, target)
    except _DAMAGE as error:
        raise RefusedError(
            f"Cannot unpack '{archive}' ({brief(error)}). If it is truncated or damaged, copy or download it again."
        ) from error


def _zip_members(path: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            if info.filename.endswith("data.pkl"):
                raise RefusedError(
                    f"'{path}' is a PyTorch file. Export it with torch.onnx; onnx-rnn reads TensorFlow and Keras."
                )
            if not info.is_dir():
                yield _Member(
                    info.filename,
                    info.file_size,
                    not stat.S_ISLNK(info.external_attr >> 16),
                    partial(archive.open, info),
                )


def _tar_members(path: Path) -> Iterator[_Member]:
    with tarfile.open(path) as archive:
        for info in archive:
            if not info.isdir():
                yield _Member(info.name, info.size, info.isfile(), partial(archive.extractfile, info))
