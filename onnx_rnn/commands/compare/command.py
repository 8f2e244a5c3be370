"""`onnx_rnn.compare`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from onnx_rnn.commands.compare.contrast import contrast
from onnx_rnn.commands.compare.providers import on_providers
from onnx_rnn.commands.compare.results import Contrast, Difference
from onnx_rnn.commands.shared.converter_side import require_tensorflow
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import SourceOptions, Tolerance
from onnx_rnn.gate.judgement.providers import short_name
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.two_models.sides import OnnxSide, ProbingSide
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.layers import is_onnx
from onnx_rnn.onnx_file.runtimes.isolation import DEFAULT_TIMEOUT, IsolatedRuntime
from onnx_rnn.source.description import Dropout


@dataclass(frozen=True)
class _Opened:
    side: ProbingSide | None
    """None for a model that draws random numbers at inference, which nothing can be held against."""
    dropout: list[Dropout] | None = None


def compare(
    a: object,
    b: object,
    *,
    options_a: SourceOptions | None = None,
    options_b: SourceOptions | None = None,
    data: Data | None = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    providers: Sequence[str] = (),
) -> Contrast:
    """Say whether two sources or ONNX files compute the same, and where they part. `data` has A's input names.

    A difference is a result and not an error: look at `same`. Models that agree on the CPU must then do so on
    the `providers` too, as ONNX.
    """
    if seed < 0:
        raise RefusedError("--seed must not be negative. The default is 0.")
    tolerance = Tolerance().overridden(atol, rtol)
    with ExitStack() as resources:
        first, second = _open("A", a, options_a, resources), _open("B", b, options_b, resources)
        if first.side and second.side:
            result = contrast(first.side, second.side, data, seed, tolerance)
            if result.same and (others := [name for name in providers if short_name(name) != "cpu"]):
                result = on_providers(result, first.side, second.side, others, data, seed, tolerance)
        else:
            who = "both" if first.side is second.side else "B" if first.side else "A"
            explanation = f"Dropout is still on at inference in {who}. Switch it off with --set, or export it again."
            states = ("off" if opened.side else "on" for opened in (first, second))
            result = Contrast("different", explanation, [Difference("dropout at inference", *states)], [], [], [])
    if first.dropout is None or second.dropout is None or set(first.dropout) == set(second.dropout):
        return result
    return replace(result, differences=[*result.differences, Difference("dropout", _listed(first), _listed(second))])


def _listed(opened: _Opened) -> str:
    places: dict[str, list[str]] = {}
    for dropout in opened.dropout or ():
        places.setdefault(dropout.control, []).append(dropout.place)
    return "; ".join(f"{', '.join(where)} ({control})" for control, where in places.items()) or "none"


def _open(label: str, given: object, options: SourceOptions | None, resources: ExitStack) -> _Opened:
    options = options or SourceOptions()
    try:
        if isinstance(given, str | os.PathLike) and is_onnx(given):
            if options != SourceOptions():
                raise RefusedError(f"'{given}' is an ONNX file. Leave out the options for reading it as a source.")
            return _Opened(OnnxSide(OnnxFile(Path(given)), resources.enter_context(IsolatedRuntime(DEFAULT_TIMEOUT))))
        return _open_source(given, options, resources)
    except RefusedError as error:
        hint = " An option applies to one side if its value starts with a: or b:." if "--" in str(error) else ""
        raise RefusedError(f"{label}: {error}{hint}") from error


def _open_source(given: object, options: SourceOptions, resources: ExitStack) -> _Opened:
    require_tensorflow()
    from onnx_rnn.from_tensorflow.branches import Branches
    from onnx_rnn.from_tensorflow.outline.dropout import is_still_on
    from onnx_rnn.from_tensorflow.source_inspection import dropout_of
    from onnx_rnn.from_tensorflow.source_side import SourceSide

    dropout = dropout_of(given, options)
    try:
        side = SourceSide(Branches(given, options), resources)
    except RefusedError as error:
        if is_still_on(dropout or (), error):
            return _Opened(None, dropout)
        raise
    return _Opened(side, dropout)
