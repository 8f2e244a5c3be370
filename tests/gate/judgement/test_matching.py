"""A reference is fitted to a file whose names or sequence lengths differ from its own."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

from onnx_rnn import verify
from tests.helpers.faults import lengths_ignored, plant, shift_output
from tests.helpers.onnx_files import edit_model
from tests.helpers.samples import converted_sample, edit_reference


def test_a_sequence_that_ends_with_the_longest_row_is_padded(tmp_path):
    def all_short(probe):
        x = np.pad(probe.inputs["x"], [(0, 0), (0, 2), (0, 0)])
        return replace(
            probe, inputs={"x": x}, outputs={"lstm": np.pad(probe.outputs["lstm"], [(0, 0), (0, 2), (0, 0)], "edge")}
        )

    model = converted_sample("masked", tmp_path)
    edit_reference(model, all_short)
    assert verify(model).passed
    plant(lengths_ignored, model, "lstm", model)
    assert all(result.culprit.name == "lstm" for result in verify(model).results)


@pytest.mark.slow
def test_an_output_that_the_file_names_differently_keeps_its_tolerance_and_type(tmp_path):
    def rename(model):
        model.graph.node.append(helper.make_node("Identity", ["label"], ["Identity:0"]))
        model.graph.output[0].name = "Identity:0"

    model = converted_sample("classifier", tmp_path)
    shift_output(model, 1e-3)
    edit_model(model, rename)
    for name in ("label", "Identity", "Identity:0"):
        assert verify(model, tolerances={name: {"atol": 2e-3}}).passed
    edit_reference(model, tolerances={"label": {"atol": 2e-3}})
    assert verify(model).passed
    assert not verify(model, tolerances={"Identity": {"atol": 1e-5}}).passed
    edit_reference(model, output_dtypes={"label": "float16"})
    assert "in place of float16" in verify(model).failure
