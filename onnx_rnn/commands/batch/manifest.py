"""Read a TOML manifest: a list of models, each with its options. docs/reference/manifest.md describes it."""

from __future__ import annotations

import tomllib
from dataclasses import fields, replace
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from onnx_rnn.commands.batch.jobs import Job, Settings
from onnx_rnn.commands.batch.planning import claim_of, claims_of_sources, output_names
from onnx_rnn.core import files, limits
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.option_table import OPTIONS, check_keys, check_table
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.text import decode

FORMAT_VERSION = 1


_PATHS = ("source", "weights", "custom_objects", "script", "data")
_OPTIONS = [field.name for kind in (SourceOptions, Settings) for field in fields(kind) if field.name in OPTIONS]


class _Tables(BaseModel):
    version: int = FORMAT_VERSION
    defaults: dict[str, Any] = {}
    model: list[dict[str, Any]] = Field(min_length=1)


def plan_manifest(path: Path, folder: Path, settings: Settings) -> list[Job]:
    """A job for each model. A model's own keys win over `[defaults]`, and those win over `settings`."""
    content = files.read_bounded(path, limits.MANIFEST_BYTES)
    try:
        return _jobs(tomllib.loads(decode(content)), path.parent, folder, settings)
    except (ValueError, RecursionError) as error:
        raise RefusedError(
            f"'{path}' is not valid TOML: {brief(error)}. Give a manifest or a folder; one model goes to `convert`."
        ) from error
    except RefusedError as error:
        raise RefusedError(f"In '{path}': {error}") from error


def _entries(document: dict[str, Any], may_run_code: bool) -> list[dict[str, Any]]:
    """The checked keys of each model, with the defaults filled in."""
    if document.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise RefusedError(f"This onnx-rnn reads manifests of version {FORMAT_VERSION}. Upgrade it, or mend `version`.")
    check_keys("The manifest", document, list(_Tables.model_fields))
    try:
        tables = _Tables.model_validate(document)
    except ValidationError:
        raise RefusedError("Write a [[model]] table for each model, and at most one [defaults] table.") from None
    # --allow-code only permits code. It runs for the models whose entries ask for it.
    defaults = {"allow_code": False} | _checked("[defaults]", tables.defaults, _OPTIONS)
    entries = []
    for number, model in enumerate(tables.model, 1):
        entry = defaults | _checked(f"Model {number}", model, ["source", "output", *_OPTIONS])
        if "source" not in entry:
            raise RefusedError(f'Model {number} has no source. Add source = "PATH".')
        if (entry["allow_code"] or entry.keys() & {"custom_objects", "script"}) and not may_run_code:
            raise RefusedError(f"Model {number} asks to run code. If you trust the manifest, pass --allow-code.")
        entries.append(entry)
    return entries


def _jobs(document: dict[str, Any], base: Path, folder: Path, settings: Settings) -> list[Job]:
    entries = _entries(document, settings.options.allow_code)
    sources = [PurePath(entry["source"]) for entry in entries]
    mirrored = [source if _stays_inside(source) else PurePath(source.name.strip(".") or "model") for source in sources]
    paths, places = (
        [base / source for source in sources],
        [i for i, entry in enumerate(entries) if "output" not in entry],
    )
    unnamed = iter(output_names([mirrored[i] for i in places], [paths[i] for i in places], folder))
    read = claims_of_sources(paths, folder)
    jobs: dict[str, Job] = {}
    for entry in entries:
        output = _output(entry["output"]) if "output" in entry else next(unnamed)
        if claim_of(output) in jobs:
            raise RefusedError(f"Two models would be written to '{output}'. Give each its own `output`.")
        if claim_of(output) in read:
            raise RefusedError(f"Writing '{output}' would replace one of the sources. Give it another `output`.")
        jobs[claim_of(output)] = _job(entry, base, folder, output, settings)
    return list(jobs.values())


def _checked(where: str, table: dict[str, Any], known: list[str]) -> dict[str, Any]:
    table = {key.replace("-", "_"): value for key, value in table.items()}  # a key may be spelled like its flag
    check_table(where, table, known)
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
