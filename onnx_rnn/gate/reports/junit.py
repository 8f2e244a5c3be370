"""JUnit XML: a suite for each provider, and a test case for each probe."""

from __future__ import annotations

from xml.etree import ElementTree

from onnx_rnn.core.text import printable
from onnx_rnn.gate.report import Report
from onnx_rnn.gate.reports.tables import row


def to_junit(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="onnx-rnn")

    def add(parent: ElementTree.Element, tag: str, **attributes: str | None) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {key: printable(value or "") for key, value in attributes.items()})

    def add_case(suite: ElementTree.Element, name: str) -> ElementTree.Element:
        return add(suite, "testcase", classname=suite.get("name"), name=name)

    for run in report.providers:
        suite = add(root, "testsuite", name=f"{report.model} on {run.name}")
        properties = add(suite, "properties")
        for name, value in {"evidence": report.evidence, "provider": run.summary, **report.versions}.items():
            add(properties, "property", name=name, value=value)
        if not run.ran:
            add(add_case(suite, "start"), "skipped", message=run.reason)
        for result in (result for result in report.results if result.provider == run.name):
            case = add_case(suite, result.probe)
            if result.status != "pass":
                add(case, "failure" if result.status == "drift" else "error", message=result.explanation)
            add(case, "system-out").text = "\n".join(printable(" | ".join(row(result, c)[2:])) for c in result.deciding)
    suite = add(root, "testsuite", name=f"{report.model} as a whole")
    for name, tag, texts in (("requirements", "error", report.unmet), ("baseline", "failure", report.regressions)):
        if texts or name == "requirements":
            case = add_case(suite, name)
            if texts:
                add(case, tag, message=" ".join(texts))
    add(suite, "system-out").text = "\n".join(printable(f"{note.kind}: {note.text}") for note in report.notes)
    for element in (root, *root):
        for name, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            element.set(name, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
