"""A batch's summaries: JSON for programs, JUnit for CI servers, and one HTML page for people."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict
from xml.etree import ElementTree

from onnx_rnn.commands.batch.outcomes import Batch
from onnx_rnn.commands.batch.page import to_html
from onnx_rnn.core import files
from onnx_rnn.core.text import printable
from onnx_rnn.core.version import __version__

REPORT_NAME = "batch-report"
FORMAT_VERSION = 1


def write_reports(batch: Batch, shorten: Callable[[str], str]) -> None:
    """`shorten` makes the paths in the page's messages relative."""
    for ending, text in (("json", _json(batch)), ("xml", _junit(batch)), ("html", to_html(batch, shorten))):
        with files.atomic_file(batch.folder / f"{REPORT_NAME}.{ending}") as path:
            path.write_text(text, encoding="utf-8")


def _json(batch: Batch) -> str:
    document = {
        "version": FORMAT_VERSION,
        "converter_version": __version__,
        "exit_status": batch.exit_status,
        "seconds": batch.seconds,
        "finished": batch.finished,
        "counts": batch.counts,
        "models": [asdict(outcome) for outcome in batch.models],
        "other_files": [asdict(kind) for kind in batch.other_files],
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
