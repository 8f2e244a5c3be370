"""After drift, the gate says at which layer and step it starts, and which side to suspect."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

from onnx_rnn import verify
from tests.helpers.faults import shift_output
from tests.helpers.internals import judge_on_faulty_provider
from tests.helpers.samples import converted_sample, edit_reference, small_model


def test_drift_from_a_half_precision_reference_is_explained(tmp_path):
    x = np.full((2, 1, 3), 0.1, "f")
    report = verify(
        small_model(tmp_path / "m.onnx", [helper.make_node("Identity", ["x"], ["y"])], {}, x, x.astype("f2"))
    )
    assert report.status == "drift" and any("float16 results" in note.text for note in report.notes)


def test_the_first_step_that_parts_is_named(tmp_path):
    def bent(probe):
        sequence = probe.layers["summary"].copy()
        sequence[5:] += 0.01
        return replace(probe, layers=probe.layers | {"summary": sequence})

    model = converted_sample("classifier", tmp_path)
    edit_reference(model, bent)
    report = verify(model)
    assert "the layer 'summary' is off by 0.01, from step 5 on" in report.failure
    assert report.decisive.exact.provider_error < 1e-6
    assert report.decisive.exact.reference_error == pytest.approx(0.01, rel=1e-3)
    assert "the reference is further off" in report.failure


@pytest.mark.parametrize("name", ["classifier", "masked", "hard_sigmoid", "saturated"])
def test_a_provider_that_miscomputes_is_blamed_and_not_the_file(tmp_path, name):
    def distort(outputs, feed):
        return {k: v * 1.01 if v.ndim == 4 else v for k, v in outputs.items()}

    model = converted_sample(name, tmp_path)
    result = judge_on_faulty_provider(model, 1, distort)
    assert result.exact.reference_error < 1e-6 < 1e-3 < result.exact.provider_error
    assert "suspect the provider" in result.explanation


def test_a_fault_after_the_layers_is_not_blamed_on_them(tmp_path):
    model = converted_sample("classifier", tmp_path)
    shift_output(model, 0.01)
    report = verify(model)
    assert (report.status, report.layer) == ("drift", None)
    assert "look at what follows them" in report.failure


def test_neither_side_is_blamed_for_rounding(tmp_path):
    assert "neither side" in verify(converted_sample("classifier", tmp_path), atol=0, rtol=0).failure
