"""`onnx_rnn.convert`."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from onnx_rnn import files
from onnx_rnn.api.converter_side import require_tensorflow
from onnx_rnn.api.outputs import output_path, protected_reference, publish, unverified_path
from onnx_rnn.api.results import Conversion
from onnx_rnn.errors import DriftError, RefusedError, UnverifiedError
from onnx_rnn.notes import Notes
from onnx_rnn.options import PathLike, SourceOptions, Tolerance
from onnx_rnn.verification.data import Data
from onnx_rnn.verification.judge import judge
from onnx_rnn.verification.reference import reference_path, save_reference
from onnx_rnn.verification.report import Report
from onnx_rnn.verification.runtime import OnnxFile

OPSETS = range(14, 19)
DEFAULT_OPSET = 17


def convert(
    source: object,
    output: PathLike | None = None,
    *,
    options: SourceOptions | None = None,
    opset: int = DEFAULT_OPSET,
    require_canonical: bool = False,
    data: Data | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Conversion:
    """Convert a path, a live Keras model or a `tf.function`, and verify the result.

    Writes `output` and, beside it, its reference. Raises RefusedError for a source that cannot be converted, and
    DriftError or UnverifiedError for a result that is not shown to match, which is kept as M.unverified.onnx.
    """
    options, announce = options or SourceOptions(), progress or (lambda step: None)
    if opset not in OPSETS:
        raise RefusedError(f"Opset {opset} is not supported. Choose one from {OPSETS[0]} to {OPSETS[-1]}.")
    if seed < 0:
        raise RefusedError("--seed must not be negative. The default is 0.")
    tolerance = Tolerance().overridden(atol, rtol)
    source = Path(source) if isinstance(source, str | os.PathLike) else source
    read = [
        Path(item)
        for item in (source, options.weights, options.custom_objects, data)
        if isinstance(item, str | os.PathLike)
    ]
    target = output_path(source, None if output is None else Path(output), read)
    protected = protected_reference(target)
    require_tensorflow()
    announce("Reading the source")
    from onnx_rnn.export.model import save_model
    from onnx_rnn.pipeline.branches import Branches
    from onnx_rnn.pipeline.models import make_model
    from onnx_rnn.pipeline.references import make_reference

    branches = Branches(source, options)
    if protected and protected.source_sha256 not in (None, branches.source.sha256):
        raise RefusedError(
            f"'{reference_path(target)}' was recorded from another source. Move it away, or choose another -o."
        )
    with files.staging_folder(target) as folder:
        announce("Exporting ONNX")
        model, metadata = make_model(branches, opset, require_canonical)
        staged, staged_reference = folder / "model.onnx", None
        with files.writing(target):
            save_model(model, staged, target.name)
        outputs = [value.name or "" for value in model.graph.outputs]
        del model  # its weights are as large as the source's
        report: Report | None = None
        try:
            announce("Running the original")
            reference = make_reference(branches, data, seed, tolerance)
        except UnverifiedError as error:
            reference, failure = None, str(error)
        announce("Verifying")
        if reference:
            report = judge(OnnxFile(staged), reference, tolerance)
        if protected and (report is None or report.passed):
            report = judge(OnnxFile(staged), protected, protected.tolerance.overridden(atol, rtol))
            branches.notes.add("info", f"The reference '{reference_path(target).name}' was kept, and verified against.")
        passed = report is not None and report.passed
        kept_as = target if passed else unverified_path(target)
        if reference and not (protected and passed):
            staged_reference = folder / "reference.npz"
            with files.writing(target):
                save_reference(reference, staged_reference)
            if data is not None:
                branches.notes.add("info", "The reference holds your --data. Keep that in mind before you share it.")
        publish(staged, staged_reference, kept_as)
    notes = Notes(branches.notes)
    for note in report.notes if report else ():
        notes.add(note.kind, note.text)
    conversion = Conversion(
        kept_as,
        reference_path(kept_as) if staged_reference or passed else None,
        branches.source.format,
        branches.source.producer,
        branches.original.specs,
        outputs,
        metadata.layers,
        list(notes),
        report and replace(report, notes=list(notes)),
    )
    if not passed:
        error_class = DriftError if report and report.status == "drift" else UnverifiedError
        raise error_class(f"{report.failure if report else failure} The model is kept as '{kept_as}'.", conversion)
    return conversion
