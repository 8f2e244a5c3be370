"""Set two models side by side: first their structure, then their numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnx_rnn.commands.compare.embeddings import aimed_probes
from onnx_rnn.commands.compare.mistakes import compute_the_same, find_mistakes, have_same_sizes
from onnx_rnn.commands.compare.results import CELL_SETTINGS, Contrast, Difference, LayerPair, Verdict
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.report import ProbeResult
from onnx_rnn.gate.two_models.agreement import Correspondence, correspond, cross_check, renamed_comparisons
from onnx_rnn.gate.two_models.pairing import Pair, pair_up
from onnx_rnn.gate.two_models.sides import OnnxSide, ProbingSide, Side
from onnx_rnn.recurrence.layers import traits
from onnx_rnn.recurrence.value import Recurrence
from onnx_rnn.source.description import TensorSummary


def contrast(a: ProbingSide, b: ProbingSide, data: Data | None, seed: int, tolerance: Tolerance) -> Contrast:
    pairs, notes = pair_up(a.recurrences, b.recurrences), Notes()
    names = correspond(a, b, pairs)
    results: list[ProbeResult] = []
    if not len(names.inputs) == len(a.specs) == len(b.specs):
        obstacle: str | None = "They take different inputs. Make them match with --inputs or --set."
    elif not names.outputs:
        obstacle = "They have no output in common. Choose matching ones with --outputs."
    else:
        results, obstacle = _run_both(a, b, names, data, seed, tolerance, notes)
    described = [_describe_pair(pair, a, b, results, tolerance) for pair in pairs]
    if any(old != new for table in (names.inputs, names.outputs) if len(table) > 1 for old, new in table.items()):
        matches = ", ".join(f"{old} with {new}" for old, new in {**names.inputs, **names.outputs}.items() if old != new)
        notes.add("info", f"Names that differ are matched by their order: {matches}.")
    if not obstacle and not len(names.outputs) == len(a.outputs) == len(b.outputs):
        obstacle = "The outputs that both have agree, but one has more. Choose matching ones with --outputs."
    for label, side in (("A", a), ("B", b)):
        if any(_is_shared(recurrence, side) for recurrence in side.recurrences):
            notes.add("info", f"{label}: Its forward and backward directions share their weights.")
        if isinstance(side, OnnxSide):
            for spec in (spec for spec in side.specs if spec.role == "ids" and not spec.limit):
                notes.add(
                    "warning",
                    f"{label}: The file does not show the range of '{spec.name}', so its own probes hold only 0 and 1. "
                    "Add real inputs with --data.",
                )
        for note in side.notes:
            if note.kind != "precondition":  # those are about an ONNX file, and none is written
                notes.add(note.kind, f"{label}: {note.text}")
    for pair in described:
        if pair.same_cell is False and not pair.parts:
            notes.add(
                "warning",
                f"The cell of '{pair.a}' has other weights in B, yet agrees on every probe. Either what feeds it makes "
                "up for that, or no probe reaches those weights. Real inputs (--data) may tell.",
            )
    return Contrast(*_verdict(described, results, obstacle), list(_differences(a, b)), described, results, list(notes))


def _run_both(
    a: ProbingSide,
    b: ProbingSide,
    names: Correspondence,
    data: Data | None,
    seed: int,
    tolerance: Tolerance,
    notes: Notes,
) -> tuple[list[ProbeResult], str | None]:
    """Each model's probes run on both, since only a model that masks asks for padded ones."""
    probes = a.probes(data, seed)
    probes += aimed_probes(a, b, names.inputs, probes[0])
    results, declined = cross_check(a, probes, b, names, tolerance, notes)
    reasons = {"B": declined}
    if [replace(spec, name="") for spec in a.specs] != [replace(spec, name="") for spec in b.specs]:
        back = names.inverse()
        others, reasons["A"] = cross_check(b, b.probes(None, seed), a, back, tolerance, notes)
        results += [
            replace(
                result,
                probe=f"{result.probe}, made for B",
                comparisons=renamed_comparisons(result.comparisons, back),
                windowed=renamed_comparisons(result.windowed, back),
                culprit=result.culprit and renamed_comparisons([result.culprit], back)[0],
            )
            for result in others
        ]
    if not results:
        return [], f"Neither takes the other's inputs. B says: {next(iter(declined.values()))}"
    if own := [name for name in declined if name.startswith("your data")]:
        return results, f"B does not take your data, and A does: {declined[own[0]]}"
    for label, left_out in reasons.items():
        if left_out:
            notes.add(
                "warning",
                f"{label} does not take these probes of the other, so they prove nothing: {', '.join(left_out)}. "
                f"It says: {next(iter(left_out.values()))}",
            )
    return results, None


def _differences(a: Side, b: Side) -> Iterator[Difference]:
    def outline(side: Side) -> dict[str, str]:
        shapes = [tuple(size if isinstance(size, int) else "?" for size in spec.shape) for spec in side.specs]
        inputs = (str(TensorSummary("", spec.dtype, shape)) for spec, shape in zip(side.specs, shapes, strict=True))
        return {
            "inputs": "; ".join(inputs),
            "outputs": str(len(side.outputs)),
            "recurrences": str(len(side.recurrences)),
            "other loops": str(sum(not layer.recurrences for layer in side.layers)),
        }

    first, second = outline(a), outline(b)
    return (Difference(what, value, second[what]) for what, value in first.items() if value != second[what])


def _is_shared(recurrence: Recurrence, side: Side) -> bool:
    kernel = recurrence.cell.gates["candidate"].recurrent
    opposite = (other.cell for other in side.recurrences if other.reverse != recurrence.reverse)
    return any(np.array_equal(kernel, cell.gates["candidate"].recurrent) for cell in opposite)


def _traits(recurrence: Recurrence, side: Side, is_coarse: bool) -> dict[str, str]:
    found = traits(recurrence) | {"weights shared between directions": "yes" if _is_shared(recurrence, side) else "no"}
    if is_coarse:  # an ONNX node sees lengths, whatever the model around it makes of a mask
        found.pop("output at padded steps", None)
        found["padding"] = "not masked" if recurrence.padding == "none" else "skipped"
    return found


def _describe_pair(pair: Pair, a: Side, b: Side, results: Sequence[ProbeResult], tolerance: Tolerance) -> LayerPair:
    one, other = pair
    if one is None or other is None:
        return LayerPair(one.name if one else None, other.name if other else None)
    is_coarse = isinstance(a, OnnxSide) or isinstance(b, OnnxSide)
    first, second = _traits(one, a, is_coarse), _traits(other, b, is_coarse)
    differences = [
        Difference(what, value, second[what]) for what, value in first.items() if second.get(what, value) != value
    ]
    same_cell, mistakes = None, []
    if have_same_sizes(one.cell, other.cell):
        same_cell = compute_the_same(one.cell, other.cell, tolerance)
        mistakes = [] if same_cell else find_mistakes(one.cell, other.cell)
    seen = [
        (comparison, result.status == "drift" and not comparison.agrees)
        for result in results
        for comparison in result.deciding
        if (comparison.kind, comparison.name) == ("layer", one.name)
    ]
    return LayerPair(
        one.name,
        other.name,
        differences,
        same_cell,
        mistakes,
        not any(drifts for _, drifts in seen) if seen else None,
        max((comparison.max_error for comparison, _ in seen), default=None),
        min((c.first_step for c, drifts in seen if drifts and c.first_step is not None), default=None),
    )


def _verdict(pairs: Sequence[LayerPair], results: Sequence[ProbeResult], obstacle: str | None) -> tuple[Verdict, str]:
    drifting = [result for result in results if result.status == "drift"]
    outputs = [c for result in drifting for c in result.deciding if c.kind == "output" and not c.agrees]
    effect = ""
    if outputs:
        worst = max(outputs, key=lambda comparison: comparison.max_error)
        effect = f" The output '{worst.name}' {worst.mismatch or f'is off by up to {worst.max_error:.2g}'}."
    elif results:
        effect = " No probe shows it in the outputs."
    parting = [pair for pair in pairs if pair.parts]
    if parting and all(pair.agrees for pair in parting) and not drifting:
        settings = " and ".join(d.what for d in parting[0].differences if d.what in CELL_SETTINGS)
        return (
            "different",
            f"They differ in the {settings} of '{parting[0].a}'. No probe shows it, but other inputs can.",
        )
    if first := next((pair for pair in parting if not pair.agrees), None):
        since = "" if first.first_step is None else f", from step {first.first_step} on"
        cause = ""
        if first.same_cell and not first.differences:
            cause = " Its cell is the same in both, so look at what feeds it."
        elif not (first.differences or first.mistakes):
            cause = " It is the same kind of cell in both, with other weights."
        return "different", f"They first part at '{first.a}'{since}.{cause}{effect}"
    if drifting:
        is_outside = pairs and all(pair.agrees for pair in pairs)
        return (
            "different",
            f"{'The recurrent layers agree, so they part after them.' if is_outside else 'They part.'}{effect}",
        )
    if obstacle:
        return "different", obstacle
    if doubtful := next((result for result in results if result.status != "pass"), None):
        return "undecided", f"On the probe '{doubtful.probe}', {doubtful.explanation}"
    error = max(c.max_error for result in results for c in result.deciding if c.kind == "output")
    return "same", f"All {len(results)} probes agree; the largest error of an output is {error:.1e}."
