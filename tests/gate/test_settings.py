"""Tolerances come from flags, pyproject.toml and the reference, in that order."""

import json

import numpy as np
import pytest

import onnx_rnn
from onnx_rnn import RefusedError, verify
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.reference import load_reference
from tests.helpers.commands import cli_json, said
from tests.helpers.faults import shift_output
from tests.helpers.paths import KERAS1_GRU
from tests.helpers.samples import converted_sample, edit_reference


def test_tolerances_come_from_flags_then_the_project_then_the_reference(tmp_path, monkeypatch):
    model = converted_sample("classifier", tmp_path)
    shift_output(model, 1e-3)
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    status, document = cli_json("verify", model, "--tolerance", "label=2e-3,0")
    assert status == 0 and "The tolerance of 'label' is not the default: 0.002 + 0 *" in json.dumps(document)
    assert not verify(model, tolerances={"summary": {"atol": 1}}).passed
    edit_reference(model, tolerances={"label": {"atol": 2e-3}})
    assert verify(model).passed
    text = "[tool.onnx-rnn]\nrtol = 0\n[tool.onnx-rnn.tolerances]\nlabel = {atol = 5e-4}\nother = {atol = 1}\n"
    (tmp_path / "pyproject.toml").write_text(text, encoding="utf-8-sig")
    report = verify(model)
    assert (report.status, report.tolerances) == ("drift", {"label": Tolerance(5e-4, 0)})
    assert verify(model, rtol=0.5).passed


@pytest.mark.parametrize(
    "text", ["atol = -1", "atol = '1e-3'", "atoll = 1", "atol =", "tolerances = {y = 1}", "rtol=nan"]
)
def test_a_bad_project_setting_is_refused(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text(f"[tool.onnx-rnn]\n{text}\n")
    with pytest.raises(RefusedError, match=r"pyproject\.toml"):
        verify("absent.onnx")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes the [tool.onnx-rnn] table that the commands will find."""
    monkeypatch.chdir(tmp_path)
    return lambda text: (tmp_path / "pyproject.toml").write_text(f"[tool.onnx-rnn]\n{text}\n")


@pytest.mark.parametrize("text", ["atol = 2e-3", "tolerances.label.atol = 2e-3"])
@pytest.mark.slow
def test_compare_takes_the_projects_tolerances_and_says_so(tmp_path, project, text):
    model, shifted = converted_sample("classifier", tmp_path), converted_sample("classifier", tmp_path / "other")
    shift_output(shifted, 1e-3)
    assert onnx_rnn.compare(model, shifted).verdict == "different"
    project(text)
    result = onnx_rnn.compare(model, shifted)
    assert result.same and "pyproject.toml" in said(result) and "0.002" in said(result)


def test_record_stores_the_projects_tolerances(tmp_path, project, without_gpu):
    project("rtol = 1e-3\ntolerances.score.atol = 3e-5")
    onnx_rnn.record(KERAS1_GRU, tmp_path / "r.npz", atol=2e-5)
    stored = load_reference(tmp_path / "r.npz")
    assert (stored.tolerance, stored.tolerances) == (Tolerance(2e-5, 1e-3), {"score": {"atol": 3e-5}})


def test_rewrite_is_judged_by_the_projects_tolerances(tmp_path, project):
    project("atol = 2e-5\ntolerances.score.rtol = 1e-3")
    report = onnx_rnn.rewrite(KERAS1_GRU, tmp_path / "served").report
    assert (report.tolerance, report.tolerances) == (Tolerance(2e-5), {"score": Tolerance(2e-5, 1e-3)})


def test_numpy_numbers_and_iterators_are_taken_for_plain_values(tmp_path):
    small, reports = np.float32(2**-10), map(str, [tmp_path / "r.json"])
    keywords = {"atol": small, "tolerances": {"score": {"rtol": small}}, "providers": iter(["cpu"])}
    model = onnx_rnn.convert(KERAS1_GRU, tmp_path / "m.onnx", reports=reports, **keywords).path
    stored = json.loads((tmp_path / "r.json").read_text())["report"]["tolerances"]
    assert stored == {"score": {"atol": 2**-10, "rtol": 2**-10}}
    assert verify(model, seed=None, providers={"cpu": {}}).passed
    assert onnx_rnn.optimize(model, tmp_path / "s.onnx", goal="size", atol=small).report.tolerance.atol == 2**-10
