"""What `convert` does about --decoder. The split itself is imported late, since `verify` must not wait for onnx_ir."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from onnx_rnn.commands.shared.outputs import unverified_path
from onnx_rnn.commands.shared.overwriting import Inputs
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import check_keywords
from onnx_rnn.core.refusals import CannotStreamError
from onnx_rnn.edge.decoder import part_paths
from onnx_rnn.edge.decoding.parts import is_part, load_parts, refuse_replacing_others
from onnx_rnn.gate.reference import Reference
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.source.interface import Export, Source

if TYPE_CHECKING:
    from onnx_rnn.edge.decoding.splitting import Split
    from onnx_rnn.onnx_graph.simplified import Simplified


def check_decoder(name: str, streaming: bool, target: Path, inputs: Inputs) -> None:
    """Refuse bad usage before any work is done."""
    check_keywords(decoder=name)
    if streaming:
        raise RefusedError("--decoder and --streaming are two ways to run a model in steps. Give one of them.")
    models = target, unverified_path(target)
    inputs.refuse_overwriting(*(path for model in models for path in part_paths(model)), is_own=is_part)
    refuse_replacing_others(*models)


class Parts:
    """The encoder and the step of one conversion."""

    def __init__(self, name: str, specs: Sequence[InputSpec], target: Path, targets: Sequence[str]) -> None:
        from onnx_rnn.edge.decoding.splitting import token_input

        self._name, self._target, self._targets = token_input(specs, name).name, target, targets
        self._split: Split | None = None

    def split(self, whole: Simplified) -> None:
        from onnx_rnn.edge.decoding.splitting import decoder_inputs, split

        try:
            self._split = split(whole, self._name)
        except RefusedError as error:
            if others := decoder_inputs(whole):
                raise RefusedError(f"{error} It can be split with {_flags(others)}.") from None
            raise

    def write(self, whole: OnnxFile, reference: Reference, notes: Notes, failed: Sequence[str]) -> None:
        """Write both beside `whole`, in the form for the targets that have `failed` if there are any."""
        from onnx_rnn.edge.decoding.writing import gives_probabilities, write_parts

        if self._split is None:
            raise RefusedError("--decoder cannot split a model of this format. Convert it without --decoder.")
        probabilities = gives_probabilities(self._split, whole, reference, notes)
        with files.writing(self._target):
            write_parts(self._split, whole, self._target, probabilities, self._targets, failed)


@contextmanager
def pointing_to_decoder(source: Source) -> Iterator[None]:
    """Add to a refusal to stream the --decoder that works instead, if there is one."""
    try:
        yield
    except CannotStreamError as error:
        if names := _decoder_inputs(source):
            advice = f"It has an encoder and a decoder: to run it a token at a time, give {_flags(names)} instead."
            error.args = (f"{error} {advice}",)
        raise


def _decoder_inputs(source: Source) -> list[str]:
    from onnx_rnn.edge.decoding.splitting import decoder_inputs

    kept: list[Simplified] = []
    with suppress(RefusedError), TemporaryDirectory(prefix="onnx-rnn-") as scratch:
        source.export(Path(scratch, "model.onnx"), "model.onnx", Export(keep=kept.append))
    return [name for whole in kept for name in decoder_inputs(whole)]


def _flags(names: Sequence[str]) -> str:
    return " or ".join(f"--decoder {shlex.quote(name)}" for name in names)


def warn_of_stale_parts(model: Path, notes: Notes) -> None:
    try:
        load_parts(model)
    except RefusedError as error:
        notes.add("warning", str(error))
