"""`assert_verified`, the helper for users' own tests."""

import pytest

from onnx_rnn.testing import assert_verified
from tests.helpers.faults import gate_scaled, plant
from tests.helpers.samples import converted_sample, edit_reference


def test_assert_verified_passes_warnings_on(tmp_path):
    model = converted_sample("classifier", tmp_path)
    edit_reference(model, source_sha256="0" * 64)
    with pytest.warns(UserWarning, match="another source"):
        assert_verified(model)


def test_assert_verified_fails_on_drift_and_on_weak_evidence(tmp_path):
    model = converted_sample("classifier", tmp_path)
    assert assert_verified(model).passed
    with pytest.raises(AssertionError, match="only cpu-rewritten"):
        assert_verified(model, require_gpu_reference=True)
    plant(gate_scaled, model, "summary", model)
    with pytest.raises(AssertionError, match="the layer 'summary'"):
        assert_verified(model)
