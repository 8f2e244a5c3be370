"""A batch's summaries: JSON for programs, JUnit for CI servers, and one HTML page for people."""

from __future__ import annotations

import json
from dataclasses import asdict
from importlib import resources
from urllib.parse import quote
from xml.etree import ElementTree

from onnx_rnn.commands.batch.outcomes import Batch
from onnx_rnn.core import files
from onnx_rnn.core.text import printable
from onnx_rnn.core.version import __version__

REPORT_NAME = "batch-report"
FORMAT_VERSION = 1


def write_reports(batch: Batch) -> None:
    for ending, render in (("json", _json), ("xml", _junit), ("html", _html)):
        with files.atomic_file(batch.folder / f"{REPORT_NAME}.{ending}") as path:
            path.write_text(render(batch), encoding="utf-8")


def _json(batch: Batch) -> str:
    document = {
        "version": FORMAT_VERSION,
        "converter_version": __version__,
        "exit_status": batch.exit_status,
        "seconds": batch.seconds,
        "counts": batch.counts,
        "models": [asdict(outcome) for outcome in batch.models],
    }
    return json.dumps(document, indent=2)


def _junit(batch: Batch) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="onnx-rnn batch", time=str(batch.seconds))
    for outcome in batch.models:
        name, seconds = printable(outcome.name), str(outcome.seconds)
        case = ElementTree.SubElement(suite, "testcase", classname="onnx-rnn.batch", name=name, time=seconds)
        if outcome.status != "verified":
            tag = {"ignored": "skipped", "crash": "error"}.get(outcome.status, "failure")
            ElementTree.SubElement(case, tag, message=printable(f"{outcome.status}: {outcome.message}"))
        if outcome.notes:
            lines = (printable(f"{note.kind}: {note.text}") for note in outcome.notes)
            ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
    for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(list(suite.iter(tag)))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode")


def _html(batch: Batch) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, finalize=printable, trim_blocks=True, lstrip_blocks=True)
    environment.filters["link"] = lambda path: quote(path, errors="surrogateescape")
    template = resources.files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    failures_first = sorted(batch.models, key=lambda outcome: (not outcome.failed, outcome.status == "ignored"))
    return environment.from_string(template).render(batch=batch, models=failures_first, version=__version__)
