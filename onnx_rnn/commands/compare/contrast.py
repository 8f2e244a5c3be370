"""Set two models side by source: first their structure, then their numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnx_rnn.commands.compare.embeddings import aimed_probes
from onnx_rnn.commands.compare.mistakes import compute_the_same, find_mistakes, have_same_sizes
from onnx_rnn.commands.compare.results import Contrast, Difference, LayerPair
from onnx_rnn.commands.compare.verdict import verdict
from onnx_rnn.commands.shared.unmoved_outputs import unmoved_outputs
from onnx_rnn.core.notes import Note, Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.report import ProbeResult
from onnx_rnn.gate.settings import Gate, Tolerances
from onnx_rnn.gate.two_models.agreement import Correspondence, CrossCheck, correspond, renamed_comparisons
from onnx_rnn.gate.two_models.pairing import Pair, pair_up
from onnx_rnn.recurrence.layers import traits
from onnx_rnn.recurrence.value import Recurrence
from onnx_rnn.source.description import TensorSummary
from onnx_rnn.source.interface import Source


def contrast(a: Source, b: Source, data: Data | None, seed: int, gate: Gate) -> Contrast:
    pairs, notes = pair_up(a.recurrences, b.recurrences), Notes()
    names = correspond(a.runner, b.runner, pairs)
    results: list[ProbeResult] = []
    do_outputs_move = True
    tolerances = Tolerances(Tolerance().overridden(gate.atol, gate.rtol))
    if not len(names.inputs) == len(a.specs) == len(b.specs):
        obstacle: str | None = "They take different inputs. Make them match with --inputs or --set."
    elif not names.outputs:
        obstacle = "They have no output in common. Choose matching ones with --outputs."
    else:
        reference = Reference(a.reference(data, seed).probes, "supplied", "user")
        tolerances = gate.tolerances_for(reference, notes)
        results, obstacle = _run_both(a, b, reference.probes, names, seed, tolerances, notes)
        if all(result.status == "pass" for result in results):
            do_outputs_move = not set(names.outputs) <= set(unmoved_outputs(reference.probes, tolerances, notes))
    if not obstacle and not len(names.outputs) == len(a.runner.outputs) == len(b.runner.outputs):
        obstacle = "The outputs that both have agree, but one has more. Choose matching ones with --outputs."

    described = [_describe_pair(pair, a, b, results, tolerances) for pair in pairs]
    for note in (*_notes_on_pairing(names, described), *_notes_on("A", a), *_notes_on("B", b)):
        notes.add(note.kind, note.text)
    outcome = verdict(described, results, obstacle, do_outputs_move)
    return Contrast(*outcome, list(_differences(a, b)), described, results, list(notes))


def _notes_on_pairing(names: Correspondence, pairs: Sequence[LayerPair]) -> Iterator[Note]:
    if any(old != new for table in (names.inputs, names.outputs) if len(table) > 1 for old, new in table.items()):
        matches = ", ".join(f"{old} with {new}" for old, new in {**names.inputs, **names.outputs}.items() if old != new)
        yield Note("info", f"Names that differ are matched by their order: {matches}.")
    for pair in (pair for pair in pairs if pair.same_cell is False and not pair.parts):
        yield Note(
            "warning",
            f"The cell of '{pair.a}' has other weights in B, yet agrees on every probe. Either what feeds it makes "
            "up for that, or no probe reaches those weights. Real inputs (--data) may tell.",
        )


def _notes_on(label: str, source: Source) -> Iterator[Note]:
    if any(_is_shared(recurrence, source) for recurrence in source.recurrences):
        yield Note("info", f"{label}: Its forward and backward directions share their weights.")
    # A precondition is about an ONNX file, and none is written.
    yield from (Note(note.kind, f"{label}: {note.text}") for note in source.notes if note.kind != "precondition")


def _run_both(
    a: Source, b: Source, probes: list[Probe], names: Correspondence, seed: int, tolerances: Tolerances, notes: Notes
) -> tuple[list[ProbeResult], str | None]:
    """The results, and why they cannot show the models to be the same, if they cannot.

    B runs on A's `probes`. If their inputs differ, A also runs on B's, since only a model that masks gets padded ones.
    """
    aimed = aimed_probes(a, b, names.inputs, probes[0])
    results, by_b = CrossCheck(a.runner, b.runner, b.as_onnx, names, tolerances, notes).run([*probes, *aimed])
    rejections = {"B": by_b}
    if [replace(spec, name="") for spec in a.specs] != [replace(spec, name="") for spec in b.specs]:
        back = CrossCheck(b.runner, a.runner, a.as_onnx, names.inverse(), names.renamed_tolerances(tolerances), notes)
        others, rejections["A"] = back.run(b.reference(None, seed).probes)
        results += [_under_first_names(result, back.names) for result in others]
    if not results:
        return [], f"Neither takes the other's inputs. B says: {by_b[0][1]}"
    if reason := next((reason for probe, reason in by_b if probe.is_user_data), None):
        return results, f"B does not take your data, and A does: {reason}"
    for label, rejected in rejections.items():
        if rejected:
            listed = ", ".join(probe.name for probe, _ in rejected)
            notes.add(
                "warning",
                f"{label} does not take these probes of the other, so they prove nothing: {listed}. "
                f"It says: {rejected[0][1]}",
            )
    return results, None


def _under_first_names(result: ProbeResult, back: Correspondence) -> ProbeResult:
    return replace(
        result,
        probe=f"{result.probe}, made for B",
        comparisons=renamed_comparisons(result.comparisons, back),
        windowed=renamed_comparisons(result.windowed, back),
        culprit=result.culprit and renamed_comparisons([result.culprit], back)[0],
    )


def _differences(a: Source, b: Source) -> Iterator[Difference]:
    def outline(source: Source) -> dict[str, str]:
        shapes = [tuple(size if isinstance(size, int) else "?" for size in spec.shape) for spec in source.specs]
        inputs = (str(TensorSummary("", spec.dtype, shape)) for spec, shape in zip(source.specs, shapes, strict=True))
        return {
            "inputs": "; ".join(inputs),
            "outputs": str(len(source.runner.outputs)),
            "recurrences": str(len(source.recurrences)),
            "other loops": str(sum(not layer.recurrences for layer in source.comparable_layers)),
        }

    first, second = outline(a), outline(b)
    return (Difference(what, value, second[what]) for what, value in first.items() if value != second[what])


def _is_shared(recurrence: Recurrence, source: Source) -> bool:
    kernel = recurrence.cell.gates["candidate"].recurrent
    opposite = (other.cell for other in source.recurrences if other.reverse != recurrence.reverse)
    return any(np.array_equal(kernel, cell.gates["candidate"].recurrent) for cell in opposite)


def _traits(recurrence: Recurrence, source: Source, is_coarse: bool) -> dict[str, str]:
    found = traits(recurrence) | {
        "weights shared between directions": "yes" if _is_shared(recurrence, source) else "no"
    }
    if is_coarse:  # an ONNX node sees lengths, whatever the model around it makes of a mask
        found.pop("output at padded steps", None)
        found["padding"] = "not masked" if recurrence.padding == "none" else "skipped"
    return found


def _describe_pair(
    pair: Pair, a: Source, b: Source, results: Sequence[ProbeResult], tolerances: Tolerances
) -> LayerPair:
    one, other = pair
    if one is None or other is None:
        return LayerPair(one.name if one else None, other.name if other else None)
    is_coarse = not (a.shows_masks and b.shows_masks)
    first, second = _traits(one, a, is_coarse), _traits(other, b, is_coarse)
    differences = [
        Difference(what, value, second[what]) for what, value in first.items() if second.get(what, value) != value
    ]
    same_cell, mistakes = None, []
    if have_same_sizes(one.cell, other.cell):
        same_cell = compute_the_same(one.cell, other.cell, tolerances.of(one.name))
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
