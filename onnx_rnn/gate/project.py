"""Read `[tool.onnx-rnn]` of the nearest pyproject.toml."""

from __future__ import annotations

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.option_table import check_keys, check_table

LIMIT_KEYS = ("max_metric_drop", "max_slowdown", "max_growth")
_TOLERANCE_KEYS = ("atol", "rtol", "tolerances")
_PATH_KEYS = ("model", "reference", "source", "weights", "labelled", "previous", "baseline")
_MODEL_KEYS = (*_PATH_KEYS, "targets", "providers", "require_gpu_reference", *_TOLERANCE_KEYS, *LIMIT_KEYS)


@dataclass(frozen=True)
class Project:
    tolerances: dict[str, Any] = field(default_factory=dict)
    """Its `atol`, `rtol` and `tolerances`."""
    limits: dict[str, float] = field(default_factory=dict)
    models: list[dict[str, Any]] = field(default_factory=list)
    """Each listed model's settings. Their paths lead there from the current folder."""

    def entry_for(self, model: Path) -> dict[str, Any]:
        return next((entry for entry in self.models if is_same_path(entry["model"], model)), {})


def is_same_path(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def read_project() -> Project:
    start = Path.cwd()
    path = next((p for folder in (start, *start.parents) if (p := folder / "pyproject.toml").is_file()), None)
    if path is None:
        return Project()
    try:
        tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
        settings: dict[str, Any] = {**tools.get("onnx-rnn", {})}
    except (OSError, ValueError, AttributeError, TypeError, RecursionError) as error:
        raise RefusedError(f"Cannot read '{path}' for its [tool.onnx-rnn]: {brief(error)}. Correct it.") from error
    if "onnx_rnn" in tools:
        raise RefusedError(f"'{path}' has a table [tool.onnx_rnn]. Name it [tool.onnx-rnn].")
    where, keys = f"[tool.onnx-rnn] of '{path}'", (*_TOLERANCE_KEYS, *LIMIT_KEYS, "models")
    check_keys(where, settings, keys)
    models = _models(settings.pop("models", []), path)
    check_table(where, settings, keys)
    tolerances, limits = ({k: settings[k] for k in keys if k in settings} for keys in (_TOLERANCE_KEYS, LIMIT_KEYS))
    return Project(tolerances, limits, models)


def _models(tables: object, path: Path) -> list[dict[str, Any]]:
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise RefusedError(
            f"`models` in '{path}' is not a list of tables. Start each model with [[tool.onnx-rnn.models]], "
            'and a line such as model = "models/a.onnx".'
        )
    models: list[dict[str, Any]] = []
    for number, table in enumerate(tables, 1):
        where = f"Model {number} of [[tool.onnx-rnn.models]] in '{path}'"
        check_table(where, table, _MODEL_KEYS)
        if "model" not in table:
            raise RefusedError(f'{where} names no file. Add a line such as model = "models/a.onnx".')
        if "weights" in table and "source" not in table:
            raise RefusedError(f"{where} has `weights` and no `source`. Add the source that they were converted with.")
        entry = table | {key: _located(table[key], path.parent) for key in _PATH_KEYS if key in table}
        if entry["model"].is_dir():
            raise RefusedError(f"{where} names the folder '{table['model']}'. List each file in a table of its own.")
        if any(is_same_path(entry["model"], other["model"]) for other in models):
            raise RefusedError(f"{where} lists '{table['model']}' a second time. Keep one of the two.")
        models.append(entry)
    return models


def _located(text: str, folder: Path) -> Path:
    path = Path(text.replace("\\", "/"))  # the file is shared between Windows and the CI's Linux
    return path if path.is_absolute() else Path(os.path.relpath(folder), path)
