"""`onnx_rnn.verify`."""

from __future__ import annotations

from pathlib import Path

from onnx_rnn.api.converter_side import require_tensorflow
from onnx_rnn.errors import RefusedError
from onnx_rnn.options import PathLike, SourceOptions, Tolerance
from onnx_rnn.verification.data import Data
from onnx_rnn.verification.judge import judge
from onnx_rnn.verification.reference import load_reference, reference_path
from onnx_rnn.verification.report import Report
from onnx_rnn.verification.runtime import OnnxFile


def verify(
    model: PathLike,
    reference: PathLike | None = None,
    *,
    source: object = None,
    options: SourceOptions | None = None,
    data: Data | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
) -> Report:
    """Compare an ONNX file with a stored reference, by default the one beside it, or with a `source` run now.

    Drift is a result and not an error: look at `passed`.
    """
    file = OnnxFile(Path(model))
    if source is not None:
        if reference is not None:
            raise RefusedError("--reference and --source are two ways to say what is right. Give one of them.")
        require_tensorflow()
        from onnx_rnn.pipeline.branches import Branches
        from onnx_rnn.pipeline.references import make_reference

        expected = make_reference(Branches(source, options or SourceOptions()), data, seed, Tolerance())
    else:
        if data is not None or options not in (None, SourceOptions()):
            raise RefusedError(
                "--data and the options for reading a model need --source, which computes the expected outputs."
            )
        path = reference_path(file.path) if reference is None else Path(reference)
        if reference is None and not path.exists():
            raise RefusedError(
                f"There is no '{path.name}' beside the model. Give --reference, or the original with --source."
            )
        expected = load_reference(path)
    return judge(file, expected, expected.tolerance.overridden(atol, rtol))
