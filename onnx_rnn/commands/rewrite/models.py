"""Rewrite a source for a target, and hold the written files against the original."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from onnx_rnn.core.errors import OnnxRnnError, RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions, Tolerance
from onnx_rnn.from_tensorflow.branches import Branches
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.references import make_reference
from onnx_rnn.from_tensorflow.source_side import SourceSide
from onnx_rnn.from_tensorflow.write_back.keras_files import explain_drift, write_keras_file
from onnx_rnn.from_tensorflow.write_back.keras_layers import cannot
from onnx_rnn.from_tensorflow.write_back.saved_models import SavedModelSide, standard_graph, write_saved_model
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Reference
from onnx_rnn.gate.report import ProbeResult, Report
from onnx_rnn.gate.two_models.agreement import Correspondence, correspond, cross_check
from onnx_rnn.gate.two_models.pairing import pair_up
from onnx_rnn.gate.two_models.sides import Side


def rewrite_model(
    given: object,
    branches: Branches,
    generation: int | None,
    path: Path,
    data: Data | None,
    seed: int,
    tolerance: Tolerance,
    announce: Callable[[str], None],
) -> Report:
    """For Keras of the given `generation`, or with None, as a SavedModel."""
    model, options = branches.source.model, branches.options
    if generation and not isinstance(model, KerasModel):
        raise RefusedError(
            f"A {branches.source.format} has no Keras layers to write. Use --to saved-model, or build the model in "
            "Keras and fill it from `onnx-rnn weights --layout keras`."
        )
    if generation and (options.inputs or options.outputs or options.set):
        raise RefusedError(
            "A Keras file holds the whole model. Leave out --inputs, --outputs and --set, or use --to saved-model."
        )
    with ExitStack() as resources:
        original = SourceSide(branches, resources)
        announce("Running the original")
        reference = make_reference(branches, data, seed, tolerance)
        announce("Rewriting")
        written: Side
        if generation and isinstance(model, KerasModel):
            loaded = write_keras_file(given, branches, model, generation, path)
            try:
                written = SourceSide(Branches(loaded, SourceOptions()), resources)
            except RefusedError as error:  # as when a Lambda uses a module, which Keras 3 does not store
                reason = str(error).partition(" Arguments received")[0].rstrip(".")
                raise cannot(generation, f"what it loads from the written file does not run ({reason})") from error
            names = correspond(original, written, pair_up(original.recurrences, written.recurrences))
        else:
            graph = standard_graph(branches.original)
            write_saved_model(graph, path)
            written = SavedModelSide(path, graph, original, resources)
            layers = {name: name for probe in reference.probes for name in probe.layers}
            names = replace(correspond(original, written, []), layers=layers)
        announce("Verifying")
        report = _verify(original, reference, written, names, tolerance, branches.notes)
    if generation and isinstance(model, KerasModel) and (refusal := explain_drift(model, generation, report)):
        raise refusal
    return report


def _verify(
    original: SourceSide, reference: Reference, written: Side, names: Correspondence, tolerance: Tolerance, notes: Notes
) -> Report:
    if (len(names.inputs), len(names.outputs)) != (len(written.specs), len(original.outputs)):
        raise OnnxRnnError("The rewritten model has other inputs or outputs than the source.")
    results, declined = cross_check(original, reference.probes, written, names, tolerance, notes)
    results += [
        ProbeResult(name, "unverified", [], explanation=f"the rewritten model does not run: {reason}")
        for name, reason in declined.items()
    ]
    # What the source asserts, the rewritten model still asserts.
    return Report(reference.evidence, tolerance, results, [note for note in notes if note.kind != "precondition"])
