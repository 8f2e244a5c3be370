"""Read a TOML manifest: a list of models, each with its options. docs/batch.md describes it."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path, PurePath
from typing import Any

from onnx_rnn.commands.batch.jobs import Job, Settings
from onnx_rnn.commands.batch.planning import claim_of, output_names
from onnx_rnn.core import files, limits
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.text import decode

FORMAT_VERSION = 1


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and "\0" not in value


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


def _is_list(value: Any, is_item: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and all(map(is_item, value))


def _is_constant(value: Any) -> bool:
    return _is_number(value) or isinstance(value, bool) or _is_list(value, _is_constant)


def _is_sizes(value: Any) -> bool:
    return _is_list(value, lambda size: type(size) is int or (isinstance(size, str) and size.isidentifier()))


def _is_table_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(is_item, value.values()))


_PATHS = ("source", "weights", "custom_objects", "data")
_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys((*_PATHS, "output", "signature", "keras_version"), (_is_text, "text in quotes")),
    **dict.fromkeys(
        ("inputs", "outputs", "providers"), (lambda value: _is_list(value, _is_text), 'a list such as ["a", "b"]')
    ),
    **dict.fromkeys(
        ("allow_code", "require_canonical", "streaming"), (lambda value: isinstance(value, bool), "true or false")
    ),
    **dict.fromkeys(("opset", "seed"), (lambda value: type(value) is int, "a whole number")),
    **dict.fromkeys(("atol", "rtol", "time_limit", "memory_limit"), (_is_number, "a number")),
    "set": (_is_table_of(_is_constant), "a table such as { keep_prob = 1.0 }"),
    "shape": (_is_table_of(_is_sizes), 'a table such as { x = [1, "time", 40] }'),
}


def plan_manifest(path: Path, folder: Path, settings: Settings) -> list[Job]:
    """A model's own keys win over `[defaults]`, and those over `settings`."""
    content = files.read_bounded(path, limits.MANIFEST_BYTES)
    try:
        return _jobs(tomllib.loads(decode(content)), path.parent, folder, settings)
    except (ValueError, RecursionError) as error:
        raise RefusedError(
            f"'{path}' is not valid TOML: {brief(error)}. Give a manifest or a folder; one model goes to `convert`."
        ) from error
    except RefusedError as error:
        raise RefusedError(f"In '{path}': {error}") from error


def _jobs(document: dict[str, Any], base: Path, folder: Path, settings: Settings) -> list[Job]:
    if document.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise RefusedError(f"This onnx-rnn reads manifests of version {FORMAT_VERSION}. Upgrade it, or mend `version`.")
    _check_keys("The manifest", document, ["version", "defaults", "model"])
    models, defaults = document.get("model"), document.get("defaults", {})
    if not (models and _is_list(models, lambda model: isinstance(model, dict)) and isinstance(defaults, dict)):
        raise RefusedError("Write a [[model]] table for each model, and at most one [defaults] table.")
    defaults = _checked("[defaults]", defaults, [key for key in _KEYS if key not in ("source", "output")])
    defaults.setdefault("allow_code", False)  # the flag permits it, for the models that ask
    entries = [defaults | _checked(f"Model {number}", model, list(_KEYS)) for number, model in enumerate(models, 1)]
    for number, entry in enumerate(entries, 1):
        if "source" not in entry:
            raise RefusedError(f'Model {number} has no source. Add source = "PATH".')
        if (entry.get("allow_code") or "custom_objects" in entry) and not settings.options.allow_code:
            raise RefusedError(f"Model {number} asks to run code. If you trust the manifest, pass --allow-code.")
    sources = [PurePath(entry["source"]) for entry in entries]
    mirrored = [source if _stays_inside(source) else PurePath(source.name.strip(".") or "model") for source in sources]
    unnamed = iter(output_names([name for name, entry in zip(mirrored, entries, strict=True) if "output" not in entry]))
    jobs: dict[str, Job] = {}
    for entry in entries:
        output = _output(entry["output"]) if "output" in entry else next(unnamed)
        if claim_of(output) in jobs:
            raise RefusedError(f"Two models would be written to '{output}'. Give each its own `output`.")
        jobs[claim_of(output)] = _job(entry, base, folder, output, settings)
    return list(jobs.values())


def _check_keys(where: str, table: dict[str, Any], known: list[str]) -> None:
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            advice = f"Did you mean '{close[0]}'?" if close else f"Its keys are {', '.join(known)}."
            raise RefusedError(f"{where} has the unknown key '{key}'. {advice}")


def _checked(where: str, table: dict[str, Any], known: list[str]) -> dict[str, Any]:
    table = {key.replace("-", "_"): value for key, value in table.items()}  # as the flags are spelled
    _check_keys(where, table, known)
    for key, value in table.items():
        is_valid, expected = _KEYS[key]
        if not is_valid(value):
            raise RefusedError(f"{where} has a wrong value for '{key}'. Give {expected}.")
    return table


def _stays_inside(path: PurePath) -> bool:
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _output(text: str) -> str:
    if not _stays_inside(PurePath(text)):
        raise RefusedError(f"The output '{text}' is outside the output folder. Give a relative path without '..'.")
    return f"{PurePath(text).as_posix().removesuffix('.onnx')}.onnx"


def _job(entry: dict[str, Any], base: Path, folder: Path, output: str, settings: Settings) -> Job:
    values = {key: base / value if key in _PATHS else value for key, value in entry.items()}

    def those_of(kind: type) -> dict[str, Any]:
        return {field.name: values[field.name] for field in fields(kind) if field.name in values}

    try:
        own = replace(settings, options=replace(settings.options, **those_of(SourceOptions)), **those_of(Settings))
    except RefusedError as error:
        raise RefusedError(f"For '{entry['source']}': {error}") from error
    return Job(entry["source"], values["source"], folder, output, own)
