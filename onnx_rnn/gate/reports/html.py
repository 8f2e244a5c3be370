"""One page that needs nothing else, with a plot of error against time step for each layer."""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from onnx_rnn.core.text import printable
from onnx_rnn.gate.reference import describe_kernels
from onnx_rnn.gate.report import EVIDENCE, Comparison, ProbeResult, Report
from onnx_rnn.gate.reports.changes import measures_table, models_table
from onnx_rnn.gate.reports.tables import COLUMNS, problems, row, worst_rows
from onnx_rnn.gate.verdict import Verdict

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 468, 10, 200
_LOWEST_POWER = -9
_COLOURS = 9


@dataclass(frozen=True)
class _Line:
    probe: str
    colour: str
    """The CSS classes that tell it from the other lines."""
    points: list[tuple[float, float]]
    first_failure: tuple[float, float] | None


@dataclass(frozen=True)
class _Plot:
    title: str
    verdict: str
    agrees: bool
    lines: list[_Line]
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, str]]
    atol_height: float


def to_html(report: Report | Verdict) -> str:
    import jinja2  # only a page needs it, and the gate has to start quickly

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["text"] = printable
    if isinstance(report, Verdict):
        views = [(result, result.report and _view(result.report)) for result in report.models]
        shown = {"title": report.headline, "overview": models_table(report), "views": views}
    else:
        shown = {"title": report.model, "overview": None, "view": _view(report)}
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        date=f"{datetime.now(UTC):%Y-%m-%d %H:%M %Z}",
        whole=report,
        columns=COLUMNS,
        frame={"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM},
        **shown,
    )


def _view(report: Report) -> dict[str, object]:
    """What the page shows of one model."""
    probes = enumerate(dict.fromkeys(result.probe for result in report.results))
    colours = {name: f"c{n % _COLOURS}{' dashed' * (n >= _COLOURS)}" for n, name in probes}
    series: dict[tuple[str, str], list[tuple[ProbeResult, Comparison]]] = {}
    for result in report.results:
        for comparison in result.comparisons:
            if comparison.step_errors:
                series.setdefault((result.provider, comparison.name), []).append((result, comparison))
    return {
        "report": report,
        "measures": measures_table(report),
        "evidence": EVIDENCE[report.evidence],
        "kernels": describe_kernels(report.reference_kernels),
        "problems": problems(report),
        "worst": worst_rows(report),
        "rows": [(c.agrees, row(result, c)) for result in report.results for c in result.deciding],
        "colours": colours,
        "plots": [_plot(report, *key, runs, colours) for key, runs in series.items()],
    }


def _plot(
    report: Report, provider: str, layer: str, runs: list[tuple[ProbeResult, Comparison]], colours: dict[str, str]
) -> _Plot:
    atol = report.tolerances.get(layer, report.tolerance).atol
    last_step = max(1, *((len(c.step_errors) - 1) * c.step_stride for _, c in runs))
    largest = min(max(atol, 1e-5, *(error for _, c in runs for error in c.step_errors)), 1e300)
    highest_power = math.floor(math.log10(largest)) + 1

    def x(step: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / last_step, 1)

    def y(error: float) -> float:
        power = min(math.log10(max(error, 10.0**_LOWEST_POWER)), highest_power)
        return round(_BOTTOM - (_BOTTOM - _TOP) * (power - _LOWEST_POWER) / (highest_power - _LOWEST_POWER), 1)

    lines = []
    for result, comparison in runs:
        points = [(x(n * comparison.step_stride), y(error)) for n, error in enumerate(comparison.step_errors)]
        failure = None if comparison.first_step is None else points[comparison.first_step // comparison.step_stride]
        lines.append(_Line(result.probe, colours[result.probe], points, failure))
    failed = [c for result, _ in runs for c in result.deciding if (c.kind, c.name) == ("layer", layer) and not c.agrees]
    steps = [c.first_step for c in failed if c.first_step is not None]
    verdict = "agrees over windows" if any(not c.agrees for _, c in runs) else "agrees"
    powers = range(highest_power, _LOWEST_POWER - 1, -math.ceil((highest_power - _LOWEST_POWER) / 6))
    spacing = next(n * 10**p for p in range(12) for n in (1, 2, 5) if n * 10**p * 7 >= last_step)
    return _Plot(
        f"{layer} on {provider}",
        f"differs from step {min(steps, default=0)}" if failed else verdict,
        not failed,
        lines,
        [(x(step), step) for step in range(0, last_step + 1, spacing)],
        [(y(10.0**power), f"1e{power}") for power in powers],
        y(atol),
    )
