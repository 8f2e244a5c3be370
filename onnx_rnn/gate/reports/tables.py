"""The words and figures that every format shows."""

from __future__ import annotations

from onnx_rnn.gate.report import Comparison, ProbeResult, Report

COLUMNS = ("Provider", "Probe", "Compared", "Largest error", "Relative", "Cosine", "Top-1", "Result")


def row(result: ProbeResult, comparison: Comparison) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None or comparison.mismatch else format(value, form)

    since = "" if comparison.first_step is None else f" from step {comparison.first_step}"
    agreement = "within rounding" if comparison.is_rounding else "agrees"
    verdict = agreement if comparison.agrees else comparison.mismatch or f"out of tolerance{since}"
    return [
        result.provider,
        result.probe,
        f"{comparison.kind} {comparison.name}",
        shown(comparison.max_error, ".1e"),
        shown(comparison.max_relative_error, ".1e"),
        shown(comparison.cosine, ".7f"),
        shown(comparison.top1_agreement, ".1%"),
        f"{verdict}, over windows" if result.windowed else verdict,
    ]


def worst_rows(report: Report) -> list[tuple[bool, list[str]]]:
    """For each provider and each layer or output: whether it agrees, and the row of its worst probe."""
    worst: dict[tuple[str, str, str], tuple[ProbeResult, Comparison]] = {}
    for result in report.results:
        for comparison in result.deciding:
            key = (result.provider, comparison.kind, comparison.name)
            if key not in worst or _badness(comparison) > _badness(worst[key][1]):
                worst[key] = result, comparison
    return [(comparison.agrees, row(result, comparison)) for result, comparison in worst.values()]


def _badness(comparison: Comparison) -> tuple[bool, float]:
    return not comparison.agrees, comparison.excess


def problems(report: Report) -> list[str]:
    return list(dict.fromkeys(filter(None, [report.failure, *report.regressions, *report.setbacks, *report.unmet])))
