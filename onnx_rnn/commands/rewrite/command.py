"""`onnx_rnn.rewrite`."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from onnx_rnn.commands.shared.converter_side import require_tensorflow
from onnx_rnn.commands.shared.targets import check_folder, publish_folder, refuse_overwriting
from onnx_rnn.core import files
from onnx_rnn.core.errors import DriftError, RefusedError, UnverifiedError
from onnx_rnn.core.options import PathLike, SourceOptions, Tolerance
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.report import Report

TARGETS = {"saved-model": None, "keras3": 3, "tf-keras": 2}
_KERAS_ENDINGS = (".keras", ".h5", ".hdf5")


@dataclass(frozen=True)
class Rewrite:
    path: Path
    target: str
    """One of "saved-model", "keras3", "tf-keras" and, for weights alone, "weights"."""
    report: Report


def rewrite(
    source: object,
    output: PathLike,
    *,
    to: str | None = None,
    options: SourceOptions | None = None,
    data: Data | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Rewrite:
    """Write a model in standard ops that run on any CPU, and verify what was written.

    `to` is "saved-model", "keras3" or "tf-keras". By default a `.keras` file is for Keras 3, an `.h5` file for
    tf-keras, and any other name is a SavedModel. Raises RefusedError where the target cannot compute the model, and
    DriftError or UnverifiedError for a result that is not shown to match, which is kept as NAME.unverified.
    """
    options, announce, target = options or SourceOptions(), progress or (lambda step: None), Path(output)
    chosen, tolerance = _choose_target(to, target), Tolerance().overridden(atol, rtol)
    if seed < 0:
        raise RefusedError("--seed must not be negative. The default is 0.")
    refuse_overwriting(target, source, options.weights, options.custom_objects, data)
    ending = "" if chosen == "saved-model" else target.suffix
    unverified = target.with_name(f"{target.name.removesuffix(ending)}.unverified{ending}")
    if chosen == "saved-model":
        check_folder(target)
    require_tensorflow()
    announce("Reading the source")
    from onnx_rnn.commands.rewrite.models import rewrite_model
    from onnx_rnn.from_tensorflow.branches import Branches

    with files.staging_folder(target) as folder, files.writing(target):
        staged = folder / f"model{ending.lower()}"
        if report := _rewrite_bare_weights(source, staged, (to, data, options), seed, tolerance):
            chosen = "weights"
        else:
            branches = Branches(source, options)
            report = rewrite_model(source, branches, TARGETS[chosen], staged, data, seed, tolerance, announce)
        kept_as = target if report.passed else unverified
        (publish_folder if staged.is_dir() else files.publish)(staged, kept_as)
    if not report.passed:
        error_class = DriftError if report.status == "drift" else UnverifiedError
        raise error_class(f"{report.failure} The model is kept as '{kept_as}'.")
    return Rewrite(target, chosen, report)


def _choose_target(to: str | None, target: Path) -> str:
    ending = target.suffix.lower()
    if not target.name or target.name == "..":
        raise RefusedError(f"'{target}' is no name for a model. Give -o one, such as saved_model or model.keras.")
    if ending == ".onnx":
        raise RefusedError("`rewrite` writes TensorFlow and Keras models. For ONNX, use `onnx-rnn convert`.")
    if target.name.lower().endswith(".weights.h5"):
        raise RefusedError("Keras reads a file called NAME.weights.h5 in another format. Give -o a plain NAME.h5.")
    if ending in (".pb", ".pbtxt", ".tflite"):
        raise RefusedError(f"`rewrite` writes no {ending} file. Give -o NAME.keras, NAME.h5 or a SavedModel's folder.")
    if to is None:
        return "keras3" if ending == ".keras" else "tf-keras" if ending in _KERAS_ENDINGS else "saved-model"
    if to not in TARGETS:
        raise RefusedError(f"There is no target '{to}'. Give --to one of {', '.join(TARGETS)}.")
    if (to == "saved-model") == (ending in _KERAS_ENDINGS):
        raise RefusedError("A Keras file's name ends in .keras or .h5, and a SavedModel's does not. Change -o or --to.")
    return to


def _rewrite_bare_weights(
    source: object, staged: Path, settings: tuple[object, ...], seed: int, tolerance: Tolerance
) -> Report | None:
    """None unless the source is weights alone."""
    from onnx_rnn.from_tensorflow.files.locating import located
    from onnx_rnn.from_tensorflow.write_back.weights_files import rewrite_weights

    if not isinstance(source, str | os.PathLike):
        return None
    with located(Path(source)) as found:
        if found.content == "checkpoint weights":
            raise RefusedError(
                f"The checkpoint '{source}' has weights but no architecture. Give the graph as the source and the "
                "checkpoint with --weights, or export its cells with `onnx-rnn weights --layout keras`."
            )
        if found.content != "Keras weights":
            return None
        to, data, options = settings
        if staged.suffix not in (".h5", ".hdf5") or to or data is not None or options != SourceOptions():
            raise RefusedError(
                f"'{source}' holds weights alone, so it can only become another .h5 file, with no --to, --data or "
                "options for reading a model. For a whole model, give its architecture, and this file with --weights."
            )
        return rewrite_weights(found, staged, seed, tolerance)
