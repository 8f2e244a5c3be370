"""Notice an error that is still within tolerance, but has grown markedly since a stored report."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.jsonable import jsonable
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.report import FORMAT_VERSION, Report

GROWTH = 4
FLOOR = 1e-6
"""Errors below this differ between two processors, so their growth means nothing."""

Errors = dict[tuple[str, str, str], dict[tuple[str, bool], float]]
"""By provider, kind and name, the error on each probe, which was judged either whole or over windows."""


def load_baseline(path: Path) -> Errors:
    try:
        document = json.loads(path.read_bytes())
        if document["version"] > FORMAT_VERSION:
            raise RefusedError(f"'{path}' is a report of format version {document['version']}. Upgrade onnx-rnn.")
        results = document.get("conversion", document)["report"]["results"]
        return _errors(result for result in results if result["status"] == "pass")  # a fault is no yardstick
    except OSError as error:
        raise RefusedError(f"Cannot read the baseline '{path}': {error.strerror}. Check the path.") from error
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise RefusedError(
            f"The baseline '{path}' is damaged or not a report ({type(error).__name__}: {brief(error)}). "
            "Write one with --report FILE.json."
        ) from error


def _errors(results: Iterable[Mapping[str, Any]]) -> Errors:
    errors: Errors = {}
    for result in results:
        for item in result["windowed"] or result["comparisons"]:
            if item["max_error"] is not None:
                if not 0 <= (error := float(item["max_error"])) < float("inf"):
                    raise ValueError(f"it holds the error {error}")
                by_probe = errors.setdefault((result["provider"], item["kind"], item["name"]), {})
                by_probe[result["probe"], bool(result["windowed"])] = error
    return errors


def regressions(report: Report, baseline: Errors, notes: Notes) -> list[str] | None:
    """Compares each output's and layer's largest error over the probes that both runs have. None if they have none."""
    found, compared = [], 0
    for (provider, kind, name), errors in _errors(jsonable(report.results)).items():
        earlier = baseline.get((provider, kind, name), {})
        if not (shared := errors.keys() & earlier.keys()):
            notes.add("warning", f"The baseline has nothing for the {kind} '{name}' with {provider}.")
            continue
        compared += 1
        now, then = (max(table[probe] for probe in shared) for table in (errors, earlier))
        if now > max(GROWTH * then, FLOOR):
            found.append(
                f"With {provider}, the error of the {kind} '{name}' has grown from {then:.1e} in the baseline to "
                f"{now:.1e}. If that is expected, store a new baseline."
            )
    return found if compared else None
