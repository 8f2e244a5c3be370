"""The files that the gate reads, which may be damaged, and the reports that it writes."""

import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from gate_faults import gate_scaled, plant
from gate_support import command, converted, edit_model, edit_reference, small_model
from onnx import helper, numpy_helper

from onnx_rnn import RefusedError, verify
from onnx_rnn.gate.reference import load_reference, reference_path
from onnx_rnn.onnx_file.file import OnnxFile

ODD_NAME = "<script>alert(1)</script> | *a* @all \x07"


def external(location, **entries):
    tensor = numpy_helper.from_array(np.zeros(3, "f"), "w")
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


@pytest.fixture
def adder(tmp_path):
    (tmp_path / "inner").mkdir()
    for path in ("outside.data", "inner/w.data"):
        (tmp_path / path).write_bytes(bytes(12))
    (tmp_path / "inner/link.data").symlink_to(tmp_path / "outside.data")
    return small_model(tmp_path / "inner/m.onnx", [helper.make_node("Add", ["x", "w"], ["y"])], {})


def rewrite(path, change):
    model = onnx.load_model_from_string(path.read_bytes())
    change(model)
    path.write_bytes(model.SerializeToString())


def test_external_weights_beside_the_model_are_used(adder):
    rewrite(adder, lambda model: model.graph.initializer.append(external("w.data")))
    assert verify(adder).passed
    adder.with_name("w.data").write_bytes(np.ones(3, "f").tobytes())
    assert verify(adder).status == "drift"


@pytest.mark.parametrize("place", ["initializer", "attribute", "function"])
@pytest.mark.parametrize(
    ("location", "entries", "words"),
    [
        *((location, {}, "not a plain path") for location in ("../outside.data", "..\\outside.data", "link.data", "")),
        ("{folder}/outside.data", {}, "not a plain path"),
        ("absent.data", {}, "is missing"),
        ("w.data", {"offset": 8, "length": 12}, "too short"),
        ("w.data", {"offset": "x"}, "cannot be read"),
    ],
)
def test_external_weights_are_vetted_wherever_they_are(adder, tmp_path, place, location, entries, words):
    tensor = external(location.format(folder=tmp_path), **entries)
    constant = helper.make_node("Constant", [], ["w"], value=tensor)
    changes = {
        "initializer": lambda model: model.graph.initializer.append(tensor),
        "attribute": lambda model: model.graph.node.append(constant),
        "function": lambda model: model.functions.add().node.append(constant),
    }
    rewrite(adder, changes[place])
    with pytest.raises(RefusedError, match=words):
        OnnxFile(adder)


def _short_weights(model):
    tensor = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    tensor.raw_data = tensor.raw_data[:-8]


def _metadata(old, new):
    def change(model):
        assert old in model.metadata_props[0].value
        model.metadata_props[0].value = model.metadata_props[0].value.replace(old, new)

    return change


@pytest.mark.parametrize(
    "damage",
    [
        _short_weights,
        lambda model: model.graph.node.pop(1),
        lambda model: setattr(model.graph.node[0], "op_type", "Nothing"),
        lambda model: model.graph.input[0].ClearField("type"),
        _metadata('"direction": 0', '"direction": "0"'),
        _metadata('"version": 1', '"version": 2'),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, damage):
    model = converted("classifier", tmp_path)
    rewrite(model, damage)
    assert command("verify", model)[0] == 2


@pytest.mark.parametrize("name", ["model.onnx", "model.reference.npz"])
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_truncated_file_is_refused(tmp_path, name, share):
    model, path = converted("classifier", tmp_path), tmp_path / name
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert command("verify", model)[0] == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda probe: replace(probe, outputs={"label": np.asarray(["a"])}),
        lambda probe: replace(probe, outputs={"label": probe.outputs["label"] * np.nan}),
        lambda probe: replace(probe, layers={"summary": np.ones(3)}),
        lambda probe: replace(probe, layer_noise={"summary": float("inf")}),
        lambda probe: replace(probe, inputs={"tokens": probe.inputs["tokens"][:0]}),
        lambda probe: replace(probe, inputs={}),
        lambda probe: replace(probe, outputs={}),
    ],
)
def test_a_reference_that_proves_nothing_is_refused(tmp_path, change):
    model = converted("classifier", tmp_path)
    edit_reference(model, change)
    assert command("verify", model)[0] == 2


def test_no_field_of_a_manifest_crashes_the_reader(tmp_path):
    path = reference_path(converted("classifier", tmp_path))
    with np.load(path) as file:
        arrays = dict(file)
    manifest = json.loads(arrays["manifest"].tobytes())
    for key in manifest:
        for value in ([[1]], {"a": [1]}):
            np.savez(path, **arrays | {"manifest": np.frombuffer(json.dumps(manifest | {key: value}).encode(), "u1")})
            with pytest.raises(RefusedError):
                load_reference(path)
    np.savez(path, **arrays | {"manifest": np.asarray({"a": 1})})
    with pytest.raises(RefusedError):
        load_reference(path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--provider", "cdua"], "no provider 'cdua'"),
        (["--provider", ","], "is empty"),
        (["--provider", "cpu", "--provider-option", "cuda:device_id=1"], "not to run"),
        (["--provider-option", "device_id=1"], "cuda:device_id=1"),
        (["--tolerance", "lable=1"], "label"),
        (["--tolerance", "label=1,2,3"], "one or two numbers"),
        (["--tolerance", "label=-1"], "not negative"),
        (["--timeout", "0"], "positive"),
        (["--seed", "1"], "need --source"),
        (["--report", "report.txt"], ".html"),
        (["--baseline", "absent.json"], "Cannot read"),
        (["--baseline", "model.onnx"], "not a report"),
    ],
)
def test_bad_usage_is_refused(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    status, document = command("verify", converted("classifier", tmp_path), *words)
    assert status == 2 and message in document["error"]


def test_a_report_never_replaces_the_baseline(tmp_path):
    model, path = converted("classifier", tmp_path), tmp_path / "r.json"
    verify(model, reports=[path])
    with pytest.raises(RefusedError, match="would replace"):
        verify(model, baseline=path, reports=[path])


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Of a model whose faulty layer has a name full of markup, and with a provider that is missing."""
    folder = tmp_path_factory.mktemp("reports")
    model = converted("classifier", folder)
    plant(gate_scaled, model, "summary", model)
    edit_model(model, _metadata('"name": "summary"', f'"name": {json.dumps(ODD_NAME)}'))
    edit_reference(model, lambda p: replace(p, layers={k.replace("summary", ODD_NAME): v for k, v in p.layers.items()}))
    paths = [folder / f"report.{ending}" for ending in ("json", "xml", "md", "html")]
    report = verify(model, providers=["cpu", "cann"], reports=paths)
    return {"report": report} | {path.suffix[1:]: path.read_text(encoding="utf-8") for path in paths}


def test_the_json_report(reports):
    document = json.loads(reports["json"], parse_constant=pytest.fail)
    assert (document["format"], document["version"], document["exit_status"]) == ("onnx-rnn report", 1, 1)
    assert document["report"]["layer"] == ODD_NAME
    assert [p["node"] for p in document["report"]["providers"][0]["placements"]] == ["encoder", "summary"]


def test_the_junit_report(reports):
    root = ElementTree.fromstring(reports["xml"])
    drifted = [result.probe for result in reports["report"].results if result.status == "drift"]
    assert [case.get("name") for case in root.iter("testcase") if case.find("failure") is not None] == drifted != []
    assert (root.get("failures"), root.get("errors")) == (str(len(drifted)), "1")


def test_the_markdown_report_keeps_names_as_text(reports):
    rows = [line for line in reports["md"].splitlines() if line.startswith("|")]
    assert reports["md"].startswith("### Drift") and len(rows) == 2 + 4
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {9}
    assert not re.search(r"(?<!\\)<|@all|\x07", reports["md"])


def test_the_page_plots_each_layer_and_needs_nothing_else(reports):
    elements, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.feed(reports["html"])
    assert not [tag for tag, given in elements if tag == "script" or given.keys() & {"src", "href"}]
    labels = [given["aria-label"] for tag, given in elements if tag == "svg"]
    assert [label.rpartition(": ")[2] for label in labels] == ["agrees", "agrees", "parts at step 0"]
    lines = [given["points"].split() for tag, given in elements if tag == "polyline"]
    assert len(lines) == 3 * len(reports["report"].results) and len(lines[0]) == 12
    heights = [max(float(point.split(",")[1]) for point in line[1:]) for line in (lines[0], lines[2 * len(lines) // 3])]
    assert heights[1] < heights[0]  # the faulty layer's line lies higher


def test_samples_that_would_be_misread_are_refused(tmp_path):
    model = converted("classifier", tmp_path)
    with pytest.raises(RefusedError, match="in place of its folder"):
        verify(model, tmp_path)
    x = np.ones((2, 1, 3), "f")
    np.savez(tmp_path / "twice.npz", **{"in/x": x, "out/y": x + 1, "out/y:0": x})
    with pytest.raises(RefusedError, match="one name"):
        verify(small_model(model, [helper.make_node("Identity", ["x"], ["y"])], {}), tmp_path / "twice.npz")


def test_drift_from_a_half_precision_reference_is_explained(tmp_path):
    x = np.full((2, 1, 3), 0.1, "f")
    report = verify(
        small_model(tmp_path / "m.onnx", [helper.make_node("Identity", ["x"], ["y"])], {}, x, x.astype("f2"))
    )
    assert report.status == "drift" and any("float16 results" in note.text for note in report.notes)
