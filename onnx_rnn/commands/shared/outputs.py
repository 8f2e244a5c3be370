"""Decide where a conversion's files go, and put them there without ever losing a good one."""

from __future__ import annotations

import os
from pathlib import Path

from onnx_rnn.commands.shared.formats import DEPLOYED_ENDINGS
from onnx_rnn.commands.shared.overwriting import Inputs, is_same_file
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import PathLike, as_path
from onnx_rnn.edge import tokenizer
from onnx_rnn.edge.decoder import part_paths
from onnx_rnn.gate.reference import Reference, load_reference, reference_path
from onnx_rnn.onnx_file.file import is_onnx, vocabulary_path

_NAME_BYTES = 255
_KNOWN_ENDINGS = ".h5 .hdf5 .keras .json .pb .pbtxt .meta .index .ckpt .zip .gz .tar .tgz"


def file_to_write(source: object, output: PathLike, ending: str) -> Path:
    """`output` itself or, if that is a folder or ends in a slash, a file in it that is named after the source."""
    if os.path.basename(output) and not os.path.isdir(output):
        return Path(output)
    name = Path(os.path.realpath(path)).name if (path := as_path(source)) else "model"
    while Path(name).suffix.lower() in _KNOWN_ENDINGS.split():
        name = Path(name).stem
    short = Path(output, f"{Path(name).stem}{ending}")
    if path and ending == ".onnx" and Path(name).suffix.lower() in DEPLOYED_ENDINGS and not is_same_file(path, short):
        return short
    return Path(output, f"{name or 'model'}{ending}")


def output_path(source: object, given: PathLike, inputs: Inputs) -> Path:
    """The ONNX file to write. Refuses one whose files would replace an input."""
    output = file_to_write(source, given, ".onnx")
    if len(os.fsencode(reference_path(unverified_path(output)).name)) > _NAME_BYTES:
        raise RefusedError(f"The name '{output.name}' leaves no room for its reference's. Give a shorter one with -o.")
    models = output, unverified_path(output)
    inputs.refuse_overwriting(*models, is_own=is_onnx)
    # A reference that `convert` did not write is never replaced, so one that is already there can do no harm.
    inputs.refuse_overwriting(*map(reference_path, models), is_own=lambda path: path.suffix == ".npz")
    return output


def unverified_path(output: Path) -> Path:
    return output.with_name(f"{output.name.removesuffix('.onnx')}.unverified.onnx")


def protected_reference(output: Path) -> Reference | None:
    """The reference beside `output`, if `record` or the user made it."""
    path = reference_path(output)
    if not os.path.exists(path):
        return None
    try:
        reference = load_reference(path)
    except RefusedError as error:
        raise RefusedError(
            f"{error} Since `convert` cannot tell who made it, it will not replace it: move it away."
        ) from error
    return None if reference.origin == "convert" else reference


def refuse_replacing_vocabulary(output: Path) -> None:
    """Call this if the conversion has a vocabulary to write. A file of that name may be the user's own."""
    for path in filter(os.path.lexists, map(vocabulary_path, (output, unverified_path(output)))):
        files.refuse_special_file(path)
        with files.reading(path), path.open("rb") as file:
            if tokenizer.FORMAT.encode() not in file.read(64):
                raise RefusedError(f"'{path}' was not written by a conversion. Move it, or choose another -o.")


def is_protected(output: Path) -> bool:
    """Whether the reference beside `output` must not be replaced."""
    try:
        return protected_reference(output) is not None
    except RefusedError:
        return True


def publish(staged: Path, staged_reference: Path | None, target: Path) -> None:
    """Move finished files into place. The model goes last, so it never appears without its other files."""
    for weights in staged.parent.glob("*.data"):
        files.publish(weights, target.with_name(weights.name))
    if (vocabulary := vocabulary_path(staged)).exists():
        files.publish(vocabulary, vocabulary_path(target))
    for part, name in zip(part_paths(staged), part_paths(target), strict=True):
        if part.exists():
            files.publish(part, name)
    if staged_reference:
        files.publish(staged_reference, reference_path(target))
    files.publish(staged, target)
