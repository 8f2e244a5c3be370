"""`onnx_rnn.rewrite`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from onnx_rnn.commands.rewrite.folders import check_folder, publish_folder
from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.commands.shared.overwriting import Inputs
from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.option_table import check_keywords
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.core.packages import require_tensorflow
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.settings import make_gate

TARGETS = ("saved-model", "keras3", "tf-keras")
_KERAS_ENDINGS = (".keras", ".h5", ".hdf5")


@dataclass(frozen=True)
class Rewrite:
    """What `rewrite` wrote, and how it compared with the original."""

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
    providers: Sequence[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Rewrite:
    """Write a model in standard ops that run on any CPU, and verify what was written.

    `to` is "saved-model", "keras3" or "tf-keras". By default a `.keras` file is for Keras 3, an `.h5` file for
    tf-keras, and any other name is a SavedModel.

    TensorFlow runs the result on the CPU. For any other `providers`, it is also converted to ONNX and run on those.

    Raises RefusedError where the target cannot compute the model, and
    DriftError or UnverifiedError for a result that is not shown to match, which is kept as NAME.unverified.
    """
    check_keywords(seed=seed)
    announce, target = progress or (lambda step: None), Path(output)
    chosen, gate = _choose_target(to, target), make_gate(atol, rtol, {"providers": providers})
    ending = "" if chosen == "saved-model" else target.suffix
    unverified = target.with_name(f"{target.name.removesuffix(ending)}.unverified{ending}")
    inputs = Inputs(source, options, data)
    inputs.refuse_overwriting(target)
    if chosen == "saved-model":
        check_folder(target)

    announce("Reading the source")
    with ExitStack() as resources:
        opened = open_source(source, options, resources)
        require_tensorflow()
        from onnx_rnn.commands.rewrite.models import Rewriter

        staged = resources.enter_context(files.staging_folder(target)) / f"model{ending.lower()}"
        with files.writing(target):
            written, report = Rewriter(staged, data, seed, gate, announce).write(opened, chosen, to is not None)
            kept_as = target if report.passed else unverified
            inputs.refuse_overwriting(kept_as)
            (publish_folder if staged.is_dir() else files.publish)(staged, kept_as)
    if not report.passed:
        raise report.as_error(f"{report.failure} The model is kept as '{kept_as}'.")
    return Rewrite(target, written, report)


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
