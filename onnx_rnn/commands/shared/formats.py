"""The formats that a source may be in. A new format is a `Source` and a line in `_FORMATS`."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import SourceOptions, as_path
from onnx_rnn.core.packages import require_tensorflow
from onnx_rnn.from_onnx.source import OnnxSource
from onnx_rnn.from_tensorflow.files.finding import files_of
from onnx_rnn.from_tflite.recognising import is_tflite
from onnx_rnn.onnx_file.file import OnnxFile, is_onnx
from onnx_rnn.onnx_file.vetting import external_files
from onnx_rnn.source.interface import Source

DEPLOYED_ENDINGS = (".onnx", ".tflite")


@dataclass(frozen=True)
class _Format:
    recognises: Callable[[object], bool]
    """Whether a path or a live model is in this format. It must be quick, and import no framework."""
    open: Callable[[object, SourceOptions, ExitStack], Source]
    files: Callable[[Path], list[Path]]
    """Every file that reading a path may open."""


def _open_onnx(given: object, options: SourceOptions, resources: ExitStack) -> Source:
    return OnnxSource(as_path(given) or Path(), options, resources)


def _onnx_files(path: Path) -> list[Path]:
    return [path, *external_files(OnnxFile(path).proto, path)]


def _open_tensorflow(given: object, options: SourceOptions, resources: ExitStack) -> Source:
    require_tensorflow()
    from onnx_rnn.from_tensorflow.sources.opening import open_tensorflow

    return open_tensorflow(given, options, resources)


def _open_tflite(given: object, options: SourceOptions, resources: ExitStack) -> Source:
    require_tensorflow()
    if find_spec("ai_edge_litert") is None:
        raise RefusedError("Reading a TFLite file needs LiteRT. Run: pip install ai-edge-litert")
    from onnx_rnn.from_tflite.source import open_tflite

    return open_tflite(as_path(given) or Path(), options, resources)


_FORMATS = (
    _Format(is_onnx, _open_onnx, _onnx_files),
    _Format(is_tflite, _open_tflite, lambda path: [path]),
    _Format(lambda given: True, _open_tensorflow, files_of),  # last, since it also explains what it does not know
)


def _format_of(given: object) -> _Format:
    return next(candidate for candidate in _FORMATS if candidate.recognises(given))


def open_source(given: object, options: SourceOptions | None, resources: ExitStack) -> Source:
    """The source is usable until `resources` is closed."""
    return _format_of(given).open(given, options or SourceOptions(), resources)


def source_files(path: Path) -> list[Path]:
    return _format_of(path).files(path)


def is_deployed(path: Path) -> bool:
    """Whether a file is another converter's output, or is named like one, so that its damage must be reported."""
    return os.path.isfile(path) and (_format_of(path) is not _FORMATS[-1] or path.suffix.lower() in DEPLOYED_ENDINGS)
