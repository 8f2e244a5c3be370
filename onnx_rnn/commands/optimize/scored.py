"""What `optimize --labelled` stores, since a drift budget no longer describes its result."""

from __future__ import annotations

from dataclasses import replace

from onnx_rnn.core.notes import Notes
from onnx_rnn.edge.smaller.metric_budget import MetricBudget
from onnx_rnn.gate.measures import Score
from onnx_rnn.gate.reference import Reference
from onnx_rnn.onnx_file.runtimes.runtime import Session


def with_own_outputs(
    reference: Reference, result: Session, metric: MetricBudget, scores: list[Score], notes: Notes
) -> Reference:
    """The reference, with the result's own values for the scored outputs. `verify` then shows that it is unchanged."""
    for score in scores:
        notes.add(
            "info",
            f"The {score.metric} of '{score.output}' is {score.shown(score.value)}, against the float model's "
            f"{score.shown(score.previous or 0)}.",
        )
    notes.add(
        "info",
        f"The budget of {', '.join(metric.outputs)} was a metric, so there the reference holds the optimized model's "
        "own values, and not the float model's. To check the metric again, give `verify` --labelled and --previous.",
    )
    probes = [replace(p, outputs=p.outputs | result.run(p.inputs, metric.outputs)) for p in reference.probes]
    return replace(reference, probes=probes, evidence="supplied")
