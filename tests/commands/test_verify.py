"""The flags, refusals and imports of `verify`."""

import subprocess
import sys

import pytest

from onnx_rnn import RefusedError, verify
from tests.helpers.commands import cli_json, said
from tests.helpers.samples import converted_sample, edit_reference


@pytest.mark.parametrize("name", ["model.onnx", "model.reference.npz"])
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_truncated_file_is_refused(tmp_path, name, share):
    model, path = converted_sample("classifier", tmp_path), tmp_path / name
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert cli_json("verify", model)[0] == 2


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
        (["--baseline", "model.onnx"], "is something else"),
    ],
)
def test_bad_usage_is_refused(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    status, document = cli_json("verify", converted_sample("classifier", tmp_path), *words)
    assert status == 2 and message in document["error"]


def test_a_report_never_replaces_the_baseline(tmp_path):
    model, path = converted_sample("classifier", tmp_path), tmp_path / "r.json"
    verify(model, reports=[path])
    with pytest.raises(RefusedError, match="would replace"):
        verify(model, baseline=path, reports=[path])


def test_a_reference_of_another_source_is_flagged(tmp_path):
    model = converted_sample("classifier", tmp_path)
    edit_reference(model, source_sha256="0" * 64)
    assert "another source" in said(verify(model))


@pytest.mark.parametrize(("evidence", "status"), [("gpu-original", 0), ("cpu-original", 3), ("cpu-rewritten", 3)])
def test_a_gpu_reference_can_be_required(tmp_path, evidence, status):
    model = converted_sample("classifier", tmp_path)
    edit_reference(model, evidence=evidence)
    assert cli_json("verify", model, "--require-gpu-reference")[0] == status


def test_verify_imports_neither_tensorflow_nor_the_runtime(tmp_path):
    words = ["-X", "importtime", "-m", "onnx_rnn", "verify", converted_sample("classifier", tmp_path), "--verbose"]
    result = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "onnx" in imported
    assert not imported & {"tensorflow", "keras", "tf2onnx", "h5py", "onnx_ir", "onnxruntime"}
