"""`onnx_rnn.verify`."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.commands.shared.gating import Gating
from onnx_rnn.commands.shared.overwriting import Inputs
from onnx_rnn.commands.shared.verifying import Maker, verify_file
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.option_table import check_keywords
from onnx_rnn.core.options import PathLike, SourceOptions
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Reference, load_reference, reference_path
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.settings import GateKeywords, make_gate
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime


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
    **keywords: Unpack[GateKeywords],
) -> Report:
    """Compare an ONNX file with a stored reference, by default the one beside it, or with a `source` run now.

    The CPU must agree, or else the `providers`, and so must the `targets`. With neither, each installed GPU provider
    is tried as well.
    Drift is a result and not an error: look at `passed`.
    """
    gate, options = make_gate(atol, rtol, keywords, tries_installed=True), options or SourceOptions()
    gate = replace(gate, requires_targets=True)
    gating = Gating(gate, Inputs(source, options, model, reference, data))
    with IsolatedRuntime(gate.timeout) as cpu:  # it starts while the files are read
        file = OnnxFile(Path(model))
        expected, maker = _expected(file, reference, source, options, data, seed, gate.timeout)
        report, _ = verify_file(file, [expected], gate, cpu, maker)
    report = gating.conclude(report)
    gating.write(report)
    return report


def _expected(
    file: OnnxFile,
    reference: PathLike | None,
    source: object,
    options: SourceOptions,
    data: Data | None,
    seed: int,
    timeout: float,
) -> tuple[Reference, Maker | None]:
    if source is not None:
        if reference is not None:
            raise RefusedError("--reference and --source are two ways to say what is right. Give one of them.")
        check_keywords(seed=seed)
        with ExitStack() as resources:
            opened = open_source(source, options, resources).as_model()
            opened.timeout = timeout
            return opened.reference(data, seed), Maker(partial(open_source, source, options), opened.specs, seed)
    if data is not None or seed or options != SourceOptions():
        raise RefusedError(
            "--data, --seed and the options for reading a model need --source, which computes the expected outputs."
        )
    path = reference_path(file.path) if reference is None else Path(reference)
    if reference is None and not path.exists():
        raise RefusedError(
            f"There is no '{path.name}' beside the model. Give --reference, or the original with --source."
        )
    return load_reference(path), None
