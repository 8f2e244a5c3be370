"""Notice that a model's source has changed since its reference was made. The source is hashed, and never run."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from onnx_rnn.commands.shared.formats import is_deployed, source_files
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files.archives import unpack
from onnx_rnn.from_tensorflow.files.checkpoint_names import checkpoint_files, checkpoint_prefix, named_prefix, step_of
from onnx_rnn.from_tensorflow.files.detect import detect
from onnx_rnn.from_tensorflow.files.finding import Found, checkpoints_in, find_models, partners_of, saved_model_file
from onnx_rnn.gate.reference import Reference
from onnx_rnn.onnx_file.file import OnnxFile


def note_stale_source(
    source: Path, reference: Reference, file: OnnxFile, notes: Notes, weights: Path | None = None
) -> None:
    recorded = reference.source_sha256 or (file.metadata and file.metadata.source_sha256)
    if not recorded:
        notes.add("warning", f"Neither the model nor its reference names a source, so '{source}' was not checked.")
        return
    try:
        with TemporaryDirectory(prefix="onnx-rnn-") as scratch:
            readings = (paths for model in _models(source, Path(scratch)) for paths in _readings(model, weights))
            is_same = any(files.digest(paths) == recorded for paths in readings if paths)
    except RefusedError as error:
        notes.add("warning", f"It is not known whether the source has changed. {error}")
        return
    if not is_same:
        notes.add(
            "warning",
            f"The source '{source.as_posix()}' has changed since the reference was made. Convert it again or, if it "
            "was converted with --weights, check that pyproject.toml gives those as `weights`.",
        )


def _models(source: Path, scratch: Path) -> Iterator[Path]:
    """The source, and then the models inside it, if it is a folder or an archive."""
    yield source
    if is_deployed(source):
        return
    if (kind := detect(source)) in ("zip", "tar"):
        (folder := scratch / "unpacked").mkdir()
        unpack(source, folder, is_zip=kind == "zip")
        source = folder
    if source.is_dir():
        yield from (found.source for found in find_models(source) if isinstance(found, Found))


def _readings(source: Path, weights: Path | None) -> Iterator[list[Path]]:
    """Each list of files that a conversion of `source` may have hashed, in its order."""
    if weights:
        graph = saved_model_file(source) or Path(f"{checkpoint_prefix(source)}.meta")
        owns = [*_own_files(source), [graph] if graph.is_file() else []]
        yield from ([*own, *given] for given in _weights_files(weights) for own in owns if own)
        return
    yield from _own_files(source)
    for partner in partners_of(source) if source.is_file() else ():
        yield from ([source, partner], [partner, source])


def _weights_files(weights: Path) -> list[list[Path]]:
    if detect(weights) not in ("folder", "checkpoint"):
        return [[weights]]
    if not weights.is_dir() and weights.name != "checkpoint":
        return [checkpoint_files(checkpoint_prefix(weights))]
    folder = weights if weights.is_dir() else weights.parent
    latest = named_prefix(folder) or max(sorted(checkpoints_in(folder)), key=step_of, default=None)
    return [checkpoint_files(latest)] if latest else []


def _own_files(source: Path) -> Iterator[list[Path]]:
    if not source.is_dir() and not checkpoint_files(source):
        yield [source]
    found = [path for path in source_files(source) if path.is_file()]
    yield found
    yield [path for path in found if path.parent.name != "assets" and path.name != "metadata.json"]
    latest = named_prefix(source) if source.is_dir() else None
    graphs = [Path(f"{latest}.meta")] if latest else [path for path in found if path.suffix == ".meta"]
    for graph in filter(Path.is_file, graphs):
        yield [graph, *checkpoint_files(graph.with_suffix(""))]
