"""`onnx_rnn.record`."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.commands.shared.outputs import file_to_write
from onnx_rnn.commands.shared.overwriting import Inputs
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError, UnverifiedError
from onnx_rnn.core.notes import Note, Notes
from onnx_rnn.core.option_table import check_keywords
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Evidence, KernelCounts, Reference, load_reference, save_reference
from onnx_rnn.gate.settings import make_gate

STANDALONE_RECORDER = Path(__file__).parents[1] / "standalone" / "recorder.py"


@dataclass(frozen=True)
class Recording:
    """What `record` wrote."""

    path: Path
    evidence: Evidence
    device: str | None
    probes: list[str]
    layers: list[str]
    notes: list[Note]
    kernels: KernelCounts = field(default_factory=dict)
    """By layer, on how many probes "cudnn" and "generic" ops computed it. It is empty unless a GPU ran the model."""


def record(
    source: object,
    output: PathLike,
    *,
    options: SourceOptions | None = None,
    data: Data | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    require_gpu: bool = False,
    cudnn: bool = True,
) -> Recording:
    """Run the unchanged model, on the GPU if there is one, and store its inputs, outputs and layers as a reference.

    A plain Keras LSTM or GRU runs as cuDNN where Keras would choose that, unless `cudnn` is False.
    Raises UnverifiedError if the model needs a GPU, or `require_gpu` is set, and none ran it.
    """
    check_keywords(seed=seed)
    gate, target = make_gate(atol, rtol, {}), file_to_write(source, output, ".reference.npz")
    if target.suffix.lower() != ".npz" or target.is_dir():
        raise RefusedError(f"A reference is an .npz file, and -o is '{target}'. Give a name such as M.reference.npz.")
    Inputs(source, options, data).refuse_overwriting(target, is_own=lambda path: _evidence_of(path) is not None)
    with ExitStack() as resources:
        reference = gate.applied_to(open_source(source, options, resources).as_model().record(data, seed, cudnn))
    if reference.evidence != "gpu-original":
        _check_weaker_evidence(reference, target, require_gpu)
    with files.atomic_file(target) as staged:
        save_reference(replace(reference, origin="record"), staged)
    notes = Notes(reference.notes)
    gate.tolerances_for(reference, notes)  # for its notes on the tolerances that were stored
    if data is not None:
        notes.add("info", "The reference holds your --data. Keep that in mind before you share it.")
    names, layers = [probe.name for probe in reference.probes], list(reference.probes[0].layers)
    return Recording(target, reference.evidence, reference.device, names, layers, notes, reference.kernels)


def write_standalone_recorder(target: Path) -> None:
    with files.atomic_file(target) as staged:
        staged.write_bytes(STANDALONE_RECORDER.read_bytes())


def _check_weaker_evidence(reference: Reference, target: Path, require_gpu: bool) -> None:
    if require_gpu:
        raise UnverifiedError(
            f"The evidence would be only {reference.evidence}, so nothing was written. "
            + " ".join(note.text for note in reference.notes if note.kind == "warning")
            + " Check that TensorFlow sees a GPU, or leave out --require-gpu."
        )
    if _evidence_of(target) == "gpu-original":
        raise RefusedError(f"'{target}' was recorded on a GPU, and this run was not. Move it away, or change -o.")


def _evidence_of(path: Path) -> Evidence | None:
    """None unless the file is a reference that was recorded."""
    with suppress(RefusedError):
        if (evidence := load_reference(path).evidence) != "supplied":
            return evidence
    return None
