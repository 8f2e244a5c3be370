"""JUnit XML: a suite for each provider, and a test case for each probe."""

from __future__ import annotations

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from onnx_rnn.core.text import printable
from onnx_rnn.gate.reference import describe_kernels
from onnx_rnn.gate.report import ProviderRun, Report
from onnx_rnn.gate.reports.changes import measures_table
from onnx_rnn.gate.reports.tables import row
from onnx_rnn.gate.verdict import ModelResult, Verdict


def _add(parent: Element, tag: str, **attributes: str | None) -> Element:
    return ElementTree.SubElement(parent, tag, {key: printable(value or "") for key, value in attributes.items()})


def _add_case(suite: Element, name: str) -> Element:
    return _add(suite, "testcase", classname=suite.get("name"), name=name)


def _fill_provider_suite(suite: Element, report: Report, run: ProviderRun) -> None:
    properties = _add(suite, "properties")
    for name, value in {"evidence": report.evidence, "provider": run.summary, **report.versions}.items():
        _add(properties, "property", name=name, value=value)
    if report.reference_kernels:
        _add(properties, "property", name="kernels", value=describe_kernels(report.reference_kernels))
    if not run.ran:
        _add(_add_case(suite, "start"), "skipped", message=run.reason)
    for result in (result for result in report.results if result.provider == run.name):
        case = _add_case(suite, result.probe)
        if result.status != "pass":
            _add(case, "failure" if result.status == "drift" else "error", message=result.explanation)
        _add(case, "system-out").text = "\n".join(printable(" | ".join(row(result, c)[2:])) for c in result.deciding)


def _fill_overall_suite(suite: Element, report: Report) -> None:
    requirements = _add_case(suite, "requirements")
    if report.unmet:
        _add(requirements, "error", message=" ".join(report.unmet))
    if report.power:
        _add(requirements, "system-out").text = report.power.summary
    if report.regressions:
        _add(_add_case(suite, "baseline"), "failure", message=" ".join(report.regressions))
    if report.scores or report.replacement:
        case = _add_case(suite, "previous" if report.replacement else "labelled")
        if report.setbacks:
            _add(case, "failure", message=" ".join(report.setbacks))
        lines = (" | ".join(cell.text for cell in cells) for cells in measures_table(report).rows)
        _add(case, "system-out").text = "\n".join(map(printable, lines))
    _add(suite, "system-out").text = "\n".join(printable(f"{note.kind}: {note.text}") for note in report.notes)


def _add_suites(root: Element, report: Report) -> None:
    for run in report.providers:
        _fill_provider_suite(_add(root, "testsuite", name=f"{report.model} on {run.name}"), report, run)
    _fill_overall_suite(_add(root, "testsuite", name=f"{report.model} as a whole"), report)


def _add_model(root: Element, result: ModelResult) -> None:
    if result.report:
        _add_suites(root, result.report)
    else:
        suite = _add(root, "testsuite", name=f"{result.model} as a whole")
        _add(_add_case(suite, "requirements"), "error", message=result.failure)


def to_junit(report: Report | Verdict) -> str:
    root = Element("testsuites", name="onnx-rnn")
    if isinstance(report, Verdict):
        for result in report.models:
            _add_model(root, result)
    else:
        _add_suites(root, report)
    for element in (root, *root):
        for name, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            element.set(name, str(len(list(element.iter(tag)))))
    # Jenkins's schema, junit-10.xsd, allows this count on a suite but not on the root.
    del root.attrib["skipped"]
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
