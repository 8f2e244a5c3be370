"""Recognise the encoder and the step file beside a model. docs/reference/formats.md describes their entry."""

from __future__ import annotations

import os
from pathlib import Path

from pydantic import BaseModel

from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.stored import read_document
from onnx_rnn.edge.decoder import FORMAT_VERSION, KEY, part_paths
from onnx_rnn.onnx_file.file import OnnxFile, is_onnx


class Entry(BaseModel):
    """What both parts say about themselves."""

    version: int = FORMAT_VERSION
    model_sha256: str
    """Of the whole model's file."""
    input: str
    one_hot: bool
    tokens: int | None
    """How many tokens `input` can stand for, if that is known."""
    scores: str
    classes: int
    probabilities: bool
    """Whether `scores` holds probabilities, and not logits."""
    states: list[str]
    lengths: list[str]
    """The whole model's inputs that count the steps of `input`. Neither part takes them."""


def is_part(path: Path) -> bool:
    """Whether a conversion wrote the file, as an encoder or a step."""
    try:
        return is_onnx(path) and any(entry.key == KEY for entry in OnnxFile(path).proto.metadata_props)
    except RefusedError:
        return False


def entry_of(part: OnnxFile) -> Entry:
    text = next((entry.value for entry in part.proto.metadata_props if entry.key == KEY), "")
    return read_document(Entry, text, FORMAT_VERSION, f"'{part.path}'", "Convert the source again with --decoder.")


def load_parts(model: Path) -> tuple[OnnxFile, OnnxFile, Entry] | None:
    """The encoder and the step, or None if the model has neither. Raises RefusedError unless they are its own."""
    paths = part_paths(model)
    if not any(map(is_part, paths)):
        return None
    advice = "Convert the source again with --decoder, or delete the encoder and the step file."
    if broken := next((path for path in paths if not is_part(path)), None):
        raise RefusedError(f"'{broken}' is missing, damaged or of another kind. {advice}")
    encoder, step = map(OnnxFile, paths)
    entry = entry_of(encoder)
    if entry != entry_of(step) or entry.model_sha256 != files.digest([model]):
        raise RefusedError(f"'{paths[0]}' and '{paths[1]}' were not both made from this '{model.name}'. {advice}")
    return encoder, step, entry


def refuse_replacing_others(*models: Path) -> None:
    """A file with a part's name may be the user's own, such as an encoder that was converted by itself."""
    for path in (path for model in models for path in part_paths(model)):
        if os.path.lexists(path) and not is_part(path):
            raise RefusedError(f"'{path}' was not written by --decoder. Move it, or choose another -o.")
