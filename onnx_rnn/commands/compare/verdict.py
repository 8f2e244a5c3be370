"""Sum up a comparison in a verdict and one explanation."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_rnn.commands.compare.results import LayerPair, Verdict
from onnx_rnn.gate.report import ProbeResult
from onnx_rnn.recurrence.layers import EQUATION_TRAITS


def verdict(
    pairs: Sequence[LayerPair], results: Sequence[ProbeResult], obstacle: str | None, do_outputs_move: bool
) -> tuple[Verdict, str]:
    """`obstacle` says why the two models could not be compared in full, if they could not."""
    if difference := _difference(pairs, results) or obstacle:
        return "different", difference
    if doubtful := next((result for result in results if result.status != "pass"), None):
        return "undecided", f"On the probe '{doubtful.probe}', {doubtful.explanation}"
    if not do_outputs_move and not (pairs and all(pair.agrees for pair in pairs)):
        return "undecided", (
            "No output varies by more than the tolerance, and not all layers could be compared, so the probes would "
            "not show a difference. Give real inputs with --data, or a smaller --atol."
        )
    error = max(c.max_error for result in results for c in result.deciding if c.kind == "output")
    return "same", f"All {len(results)} probes agree; the largest error of an output is {error:.1e}."


def _difference(pairs: Sequence[LayerPair], results: Sequence[ProbeResult]) -> str | None:
    """Where the models first differ, if they do."""
    differing = [pair for pair in pairs if pair.parts]
    if first := next((pair for pair in differing if not pair.agrees), None):
        since = "" if first.first_step is None else f", from step {first.first_step} on"
        return f"They first differ at '{first.a}'{since}.{_cause(first)}{_effect(results)}"
    if any(result.status == "drift" for result in results):
        is_after = pairs and all(pair.agrees for pair in pairs)
        where = "The recurrent layers agree, so the models differ after them." if is_after else "They differ."
        return where + _effect(results)
    if differing:
        settings = " and ".join(d.what for d in differing[0].differences if d.what in EQUATION_TRAITS)
        return f"They differ in the {settings} of '{differing[0].a}'. No probe shows it, but other inputs can."
    return None


def _cause(pair: LayerPair) -> str:
    if pair.same_cell and not pair.differences:
        return " Its cell is the same in both, so look at what feeds it."
    return "" if pair.differences or pair.mistakes else " It is the same kind of cell in both, with other weights."


def _effect(results: Sequence[ProbeResult]) -> str:
    drifting = (result for result in results if result.status == "drift")
    if outputs := [c for result in drifting for c in result.deciding if c.kind == "output" and not c.agrees]:
        worst = max(outputs, key=lambda comparison: comparison.max_error)
        return f" The output '{worst.name}' {worst.mismatch or f'is off by up to {worst.max_error:.2g}'}."
    return " No probe shows it in the outputs." if results else ""
