"""The batch's page for people: the models, grouped by what to do next. It needs no other file, and no script."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from importlib import resources
from urllib.parse import quote

from onnx_rnn.commands.batch.next_steps import STEPS, by_next_step
from onnx_rnn.commands.batch.outcomes import EXIT_STATUSES, Batch, Status
from onnx_rnn.core.text import printable
from onnx_rnn.core.version import __version__
from onnx_rnn.gate.report import EVIDENCE

_MEANINGS: dict[Status, str] = {
    "verified": "Converted, and the numbers agree.",
    "ignored": "Not a model to convert.",
    "drift": "Converted, but the numbers disagree.",
    "refused": "Not converted: it is damaged, unsafe or unsupported, or needs an option.",
    "timeout": "Stopped at its time limit.",
    "memory": "Stopped at its memory limit.",
    "unverified": "The original or a provider would not run.",
    "crash": "A framework crashed, or onnx-rnn has a bug.",
}
_MOST_IGNORED = 50


def to_html(batch: Batch, shorten: Callable[[str], str]) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, finalize=printable, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["link"] = lambda path: quote(path, errors="surrogateescape")
    environment.filters["short"] = shorten
    template = resources.files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        batch=batch,
        date=f"{datetime.fromisoformat(batch.finished):%Y-%m-%d %H:%M %Z}",
        version=__version__,
        groups=by_next_step(batch),
        steps=STEPS,
        ignored=[outcome for outcome in batch.models if outcome.status == "ignored"],
        most_ignored=_MOST_IGNORED,
        meanings=_MEANINGS,
        exit_statuses=EXIT_STATUSES,
        evidence=EVIDENCE,
    )
