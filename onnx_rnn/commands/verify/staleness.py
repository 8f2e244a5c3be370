"""Notice that a model's source has changed since its reference was made. The source is hashed, and never run."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from onnx_rnn.commands.shared.formats import source_files
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.files.checkpoint_names import checkpoint_files, named_prefix
from onnx_rnn.gate.reference import Reference
from onnx_rnn.onnx_file.file import OnnxFile


def note_stale_source(source: Path, reference: Reference, file: OnnxFile, notes: Notes) -> None:
    recorded = reference.source_sha256 or (file.metadata and file.metadata.source_sha256)
    if not recorded:
        notes.add("warning", f"Neither the model nor its reference names a source, so '{source}' was not checked.")
        return
    try:
        is_same = any(files.digest(paths) == recorded for paths in _readings(source) if paths)
    except RefusedError as error:
        notes.add("warning", f"It is not known whether the source has changed. {error}")
        return
    if not is_same:
        notes.add(
            "warning",
            f"The source '{source.as_posix()}' has changed since the reference was made, or is not all that it was "
            "made from. Convert it again.",
        )


def _readings(source: Path) -> Iterator[list[Path]]:
    """Each list of files that a conversion of `source` may have hashed, in its order."""
    if not source.is_dir() and not checkpoint_files(source):
        yield [source]
    found = [path for path in source_files(source) if path.is_file()]
    yield found
    yield [path for path in found if path.parent.name != "assets" and path.name != "metadata.json"]
    latest = named_prefix(source) if source.is_dir() else None
    graphs = [Path(f"{latest}.meta")] if latest else [path for path in found if path.suffix == ".meta"]
    for graph in filter(Path.is_file, graphs):
        yield [graph, *checkpoint_files(graph.with_suffix(""))]
