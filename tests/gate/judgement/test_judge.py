"""The gate catches each planted fault, and names its layer."""

import pytest

from onnx_rnn import verify
from tests.helpers.commands import cli_json
from tests.helpers.faults import FAULTS, direction_flipped, gate_scaled, lengths_ignored, plant, reset_toggled
from tests.helpers.samples import converted_sample

PLANTED = [("classifier", "summary", fault) for fault in FAULTS if fault is not lengths_ignored]
PLANTED += [("classifier", "encoder", fault) for fault in FAULTS if fault not in (lengths_ignored, reset_toggled)]
PLANTED += [("masked", "lstm", lengths_ignored), ("hard_sigmoid", "gru", gate_scaled)]
PLANTED += [("decoder", "gru", direction_flipped), ("chaotic", "chaos", gate_scaled), ("chaotic", "calm", gate_scaled)]


@pytest.mark.parametrize(("name", "node", "fault"), PLANTED)
def test_a_planted_fault_is_drift_in_its_own_layer(tmp_path, name, node, fault):
    model = converted_sample(name, tmp_path)
    assert plant(fault, model, node, model)
    status, document = cli_json("verify", model, "--provider", "cpu")
    assert status == 1
    assert document["report"]["layer"].split("/")[0] == node
    assert f"he layer '{node}" in document["error"]


def test_a_fault_behind_a_saturated_softmax_is_caught(tmp_path):
    model = converted_sample("saturated", tmp_path)
    plant(gate_scaled, model, "gru", model)
    report = verify(model)
    assert report.max_error < 1e-12
    assert (report.status, report.layer) == ("drift", "gru")
