"""`verify --baseline` catches an error that has grown since a stored report."""

from onnx_rnn import verify
from tests.helpers.commands import cli_json
from tests.helpers.faults import shift_output
from tests.helpers.samples import converted_sample


def test_growth_since_the_baseline_is_drift_even_within_tolerance(tmp_path):
    model, baseline = converted_sample("classifier", tmp_path), tmp_path / "baseline.json"
    verify(model, reports=[baseline])
    assert verify(model, baseline=baseline).passed
    shift_output(model, 5e-6)
    assert verify(model).passed
    status, document = cli_json("verify", model, "--baseline", baseline)
    assert status == 1 and "the output 'label' has grown" in document["error"]
    assert verify(converted_sample("masked", tmp_path), baseline=baseline).status == "unverified"


def test_a_run_that_drifted_is_no_baseline(tmp_path):
    model, baseline = converted_sample("classifier", tmp_path), tmp_path / "baseline.json"
    shift_output(model, 0.1)
    verify(model, reports=[baseline])
    report = verify(converted_sample("classifier", tmp_path), baseline=baseline)
    assert report.status == "unverified" and "no passing result" in report.failure
