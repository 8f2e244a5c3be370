"""How large each model is, and which files of a folder belong to no model."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnx_rnn.commands.batch.jobs import Job, onnx_files, written_files
from onnx_rnn.commands.batch.outcomes import OtherFiles, Outcome
from onnx_rnn.commands.batch.reports import REPORT_NAME
from onnx_rnn.commands.shared.formats import source_files
from onnx_rnn.commands.shared.outputs import unverified_path
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.from_tensorflow.files.checkpoint_names import checkpoint_prefix, named_prefix
from onnx_rnn.from_tensorflow.files.detect import detect
from onnx_rnn.from_tensorflow.files.finding import SAVED_MODEL_NAMES, is_hidden, model_parts

_MOST_ENDINGS, _MOST_EXAMPLES = 30, 5
_GRAPHS = ("checkpoint", "protobuf", "text protobuf")
_WHOLE = (*SAVED_MODEL_NAMES, "checkpoint")
"""Files that stand for others beside them."""


def with_sizes(job: Job, outcome: Outcome) -> Outcome:
    weights = job.settings.options.weights
    read = [*_own_files(job.source), *(_own_files(Path(weights)) if weights else ())]
    written = onnx_files(job.folder / outcome.output) if outcome.output else []
    return replace(outcome, source_bytes=_total_bytes(read), output_bytes=_total_bytes(written))


def other_files(root: Path, folder: Path, jobs: list[Job], passed_over: list[Outcome]) -> list[OtherFiles]:
    """The files below `root` that the batch neither reads, writes nor lists as ignored. The largest kind is first."""
    ignored = {root / outcome.name for outcome in passed_over}
    known = {*ignored, *folder.glob(f"{REPORT_NAME}.*")}
    for job in jobs:
        options, model = job.settings.options, folder / job.output
        known |= {*_files_of(job.source), *written_files(model), *written_files(unverified_path(model))}
        given = (options.weights, options.custom_objects, options.script, job.settings.data)
        known |= {Path(path) for path in given if isinstance(path, str | os.PathLike)}
    by_ending: dict[str, list[Path]] = {}
    for path in _visible_files(root, folder):
        if path not in known and checkpoint_prefix(path) not in ignored:
            ending = re.sub(r"\d{3,}", "#", path.suffix.lower())  # part.0001 and part.0002 are of one kind
            by_ending.setdefault(ending, []).append(path)
    kinds = sorted((_kind(ending, paths, root) for ending, paths in by_ending.items()), key=_largest_first)
    rest = [path for kind in kinds[_MOST_ENDINGS:] for path in by_ending[kind.ending or ""]]
    return [*kinds[:_MOST_ENDINGS], _kind(None, rest, root)] if rest else kinds


def _visible_files(root: Path, left_out: Path) -> Iterator[Path]:
    """The files that `find_models` looks at, except those that make a folder a model or a training run."""
    for name, folders, files in os.walk(root):
        folder = Path(name)
        parts = model_parts(folder) | ({"checkpoint"} if named_prefix(folder) else set())
        folders[:] = [one for one in folders if not (is_hidden(one) or one in parts or folder / one == left_out)]
        yield from (folder / one for one in files if not (is_hidden(one) or one in parts))


def _kind(ending: str | None, paths: list[Path], root: Path) -> OtherFiles:
    examples = [path.relative_to(root).as_posix() for path in sorted(paths)[:_MOST_EXAMPLES]]
    return OtherFiles(ending, len(paths), _total_bytes(paths) or 0, examples)


def _largest_first(kind: OtherFiles) -> tuple[int, str]:
    return -kind.total_bytes, kind.ending or ""


def _files_of(source: Path) -> list[Path]:
    try:
        return source_files(source)
    except Exception:  # taking its fingerprint fails in the same way, and that becomes its outcome
        return [source]


def _own_files(source: Path) -> list[Path]:
    """A source's files, without the other graphs and checkpoints beside it that a reader may look at."""
    paths = _files_of(source)
    with suppress(RefusedError):
        if len(paths) > 1 and detect(source) in _GRAPHS and source.name not in _WHOLE:
            return [path for path in paths if checkpoint_prefix(path) == checkpoint_prefix(source)]
    return paths


def _total_bytes(paths: Iterable[Path]) -> int | None:
    """None if none of the files is there."""
    sizes = []
    for path in filter(os.path.isfile, set(paths)):
        with suppress(OSError):
            sizes.append(path.stat().st_size)
    return sum(sizes) if sizes else None
