"""Find the models that `verify` was asked for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.edge.decoder import part_paths
from onnx_rnn.edge.decoding.parts import is_part
from onnx_rnn.gate.project import Project, is_same_path


@dataclass(frozen=True)
class Found:
    path: Path
    folder: Path
    """The folder in which it was found, or else the one that holds it."""

    def namesake_in(self, other: Path) -> Path:
        """Its previous version, in a copy of its folder or of the whole repository."""
        places = [other / self.path.relative_to(self.folder)]
        if (whole := Path(os.path.abspath(self.path))).is_relative_to(Path.cwd()):
            places.insert(0, other / whole.relative_to(Path.cwd()))
        return next(filter(os.path.lexists, places), places[-1])


def find_models(given: Sequence[Path] | None, project: Project, previous: Path | None) -> list[Found]:
    """The given files and those in the given folders, each once. With None, those that the project lists."""
    if given is None:
        if not project.models:
            raise RefusedError(
                "No model was named. Give ONNX files or a folder, or list them as [[tool.onnx-rnn.models]] in "
                "pyproject.toml."
            )
        return [Found(entry["model"], entry["model"].parent) for entry in project.models]
    if not given:
        raise RefusedError("The list of models is empty. Give ONNX files or a folder.")
    found: dict[str, Found] = {}
    for path in given:
        for one in _in_folder(path, project, previous) if path.is_dir() else [Found(path, path.parent)]:
            found.setdefault(os.path.realpath(one.path), one)
    return [one for one in found.values() if not _is_checked_with_its_model(one.path, list(found.values()))]


def refuse_shared_namesakes(found: Sequence[Found], previous: Path) -> None:
    """Models of one file name in different folders cannot all replace the same file."""
    claimed: dict[Path, Found] = {}
    for one in found:
        if (old := one.namesake_in(previous)).exists() and (first := claimed.setdefault(old, one)) is not one:
            raise RefusedError(
                f"'{old}' could be the previous version of '{first.path}' or of '{one.path}'. Give --previous a copy "
                "of the current folder, or give each model its own in [[tool.onnx-rnn.models]] of pyproject.toml."
            )


def _in_folder(folder: Path, project: Project, previous: Path | None) -> list[Found]:
    """A listed model counts even if it is missing. An old version counts only if it is listed as a model too."""
    old = list(filter(None, [previous, *(entry.get("previous") for entry in project.models)]))
    old = [path for path in old if not _is_within(folder, path)]
    paths = [path for path in _onnx_files(folder, set()) if not any(_is_within(path, one) for one in old)]
    listed = (entry["model"] for entry in project.models if _is_within(entry["model"], folder))
    paths += [folder / _real(path).relative_to(_real(folder)) for path in listed]
    if not paths:
        raise RefusedError(f"There is no .onnx file in '{folder}'. Check the path, or convert the models first.")
    return [Found(path, folder) for path in paths]


def _onnx_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if _real(folder) in seen:  # by way of a link
        return
    seen.add(_real(folder))
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        yield folder  # it is then reported as a model that cannot be read
        return
    for path in paths:
        if os.path.isdir(path):
            yield from _onnx_files(path, seen)
        elif path.suffix.lower() == ".onnx":
            yield path


def _is_checked_with_its_model(path: Path, found: Sequence[Found]) -> bool:
    parts = (part for other in found for part in part_paths(other.path) if part.name == path.name)
    return any(is_same_path(path, part) for part in parts) and is_part(path)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_within(path: Path, folder: Path) -> bool:
    return _real(path).is_relative_to(_real(folder))
