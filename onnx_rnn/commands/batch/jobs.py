"""One model to convert, and the fingerprint of everything that its result depends on."""

from __future__ import annotations

import glob
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from onnx_rnn.commands.shared.formats import source_files
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Note
from onnx_rnn.core.option_table import DEFAULT_MEMORY_LIMIT, DEFAULT_OPSET, DEFAULT_TIME_LIMIT, check_keywords
from onnx_rnn.core.options import SourceOptions, as_path
from onnx_rnn.core.version import __version__
from onnx_rnn.from_tensorflow.files.finding import files_of, partners_of
from onnx_rnn.gate.judgement.providers import installed_providers
from onnx_rnn.gate.reference import reference_path
from onnx_rnn.gate.settings import Gate, make_gate
from onnx_rnn.onnx_file.file import vocabulary_path


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `convert`, and the limits that it runs under."""

    options: SourceOptions = field(default_factory=SourceOptions)
    opset: int = DEFAULT_OPSET
    require_canonical: bool = False
    streaming: bool = False
    data: Path | None = None
    seed: int = 0
    atol: float | None = None
    rtol: float | None = None
    providers: Sequence[str] = ()
    targets: Sequence[str] = ()
    time_limit: float = DEFAULT_TIME_LIMIT
    """In seconds."""
    memory_limit: float = DEFAULT_MEMORY_LIMIT
    """In GiB."""

    def __post_init__(self) -> None:
        check_keywords(**{name: value for name, value in vars(self).items() if name not in ("options", "data")})


@dataclass(frozen=True)
class Job:
    name: str
    """What the reports call the model: its path in the folder, or as the manifest gives it."""
    source: Path
    folder: Path
    output: str
    """The ONNX file's path in `folder`."""
    settings: Settings
    found_in: Path | None = None
    """The folder that was searched, if the user did not name the source."""
    notes: tuple[Note, ...] = ()


def page_path(model: Path) -> Path:
    """M.report.html, beside M.onnx."""
    return model.with_name(f"{model.name.removesuffix('.onnx')}.report.html")


def onnx_files(model: Path) -> list[Path]:
    """An ONNX file that a job wrote, and the files that hold its weights if it is too large for them."""
    return [model, *model.parent.glob(f"{glob.escape(model.name)}.*.data")]


def written_files(model: Path) -> list[Path]:
    """Every file that a job may have written for this ONNX file."""
    return [*onnx_files(model), reference_path(model), vocabulary_path(model), page_path(model)]


def fingerprint(job: Job) -> str:
    """A hash of everything that the job's result depends on.

    It covers the files' contents and not their paths, so it is the same wherever the folders are mounted. It leaves
    out the limits on time and memory, which change no result.
    """
    settings, options = asdict(job.settings), job.settings.options
    for name in ("time_limit", "memory_limit", "data"):
        del settings[name]
    for name in ("weights", "custom_objects", "script"):
        del settings["options"][name]
    settings["gate"] = asdict(make_gate(job.settings.atol, job.settings.rtol, {}))  # with the project's tolerances
    if job.settings.targets:  # a model is verified again once a target that was not run has been installed
        settings["not_run"] = [
            one.name for one in installed_providers(Gate(targets=job.settings.targets)) if one.missing
        ]
    beside = [] if options.weights else partners_of(job.source)
    model_files = [source_files(job.source) + beside, files_of(Path(options.weights)) if options.weights else []]
    if job.found_in:
        _refuse_links_out_of(job.found_in, model_files[0] + (model_files[1] if job.notes else []))
    read = [*model_files, [job.settings.data] if job.settings.data else []]
    for code in filter(None, map(as_path, (options.custom_objects, options.script))):
        read.append([code, *sorted(code.parent.glob("*.py")), *sorted(code.parent.glob("*/*.py"))])  # its imports
    digests = [
        [(_place(path, job.source), files.digest([path])) for path in paths if os.path.isfile(path)] for paths in read
    ]
    described = json.dumps([__version__, settings, digests], sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(described.encode()).hexdigest()


def _place(path: Path, source: Path) -> str:
    """The part of a file's path that matters. In a served model's folder, a subfolder's name is the version."""
    return path.relative_to(source).as_posix() if source in path.parents else path.name


def _refuse_links_out_of(root: Path, paths: list[Path]) -> None:
    for path in paths:
        if not Path(os.path.realpath(path)).is_relative_to(root):
            raise RefusedError(
                f"'{path}' is a link that leads out of the folder. If you trust it, list the model in a manifest."
            )
