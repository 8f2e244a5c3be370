"""The one guard that keeps a command from writing over anything that it reads."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onnx_rnn.commands.shared.formats import source_files
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import SourceOptions, as_path
from onnx_rnn.gate.reference import sample_files
from onnx_rnn.gate.reports.writing import is_json_report
from onnx_rnn.onnx_file.file import is_onnx

_RESULT_ENDINGS = (".onnx", ".npz", ".xml", ".md", ".html")
"""No source has a part that ends like this, so a second run may replace its results inside a source's folder."""


class Inputs:
    """The files and folders that a command reads."""

    def __init__(self, source: object, options: SourceOptions | None, *others: object) -> None:
        """`others` are its further inputs, such as its data. Whatever is not a path is ignored."""
        options = options or SourceOptions()
        self._models = list(filter(None, map(as_path, (source, options.weights))))
        self._others = list(filter(None, map(as_path, (options.custom_objects, *others))))

    def refuse_overwriting(self, *written: Path, flag: str = "-o") -> None:
        for path in written:
            files.refuse_special_file(path)
            if self._would_be_harmed_by(_real(path)):
                raise RefusedError(
                    f"Writing '{path}' would replace one of the inputs. Choose another name with {flag}."
                )

    def _would_be_harmed_by(self, written: Path) -> bool:
        given = list(map(_real, (*self._models, *self._others)))
        if any(path.is_relative_to(written) or is_same_file(path, written) for path in given):
            return True
        if not os.path.exists(written):
            return False
        samples = (sample for folder in filter(os.path.isdir, self._others) for sample in sample_files(folder))
        if any(is_same_file(sample, written) for sample in samples):
            return True
        is_inside = any(written.is_relative_to(path) for path in given)
        is_part = is_inside or any(
            _real(part).is_relative_to(written) or is_same_file(part, written) for part in self._parts()
        )
        return is_part and not _is_result(written)

    def _parts(self) -> Iterator[Path]:
        """The files that the models' paths stand for, such as the shards of a checkpoint."""
        for path in self._models:
            with suppress(RefusedError, OSError):  # opening the source will say what is wrong with it
                yield from filter(os.path.exists, source_files(path))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_result(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() in _RESULT_ENDINGS or is_onnx(path) or is_json_report(path))


def is_same_file(one: Path, other: Path) -> bool:
    """Also true of a hard link, and of a name in other letter case on a disk that ignores case."""
    return os.path.exists(one) and os.path.exists(other) and one.samefile(other)
