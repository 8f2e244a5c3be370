"""Tolerances come from flags, pyproject.toml and the reference, in that order."""

import json

import pytest

from onnx_rnn import RefusedError, verify
from onnx_rnn.core.options import Tolerance
from tests.helpers.commands import cli_json
from tests.helpers.faults import shift_output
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
