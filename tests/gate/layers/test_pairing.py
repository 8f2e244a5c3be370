"""Each layer of a reference is paired with a node, and those that cannot be are reported."""

from dataclasses import replace

import numpy as np
import pytest

from onnx_rnn import verify
from onnx_rnn.gate.reference import reference_path
from tests.helpers.commands import said
from tests.helpers.conversion import convert
from tests.helpers.faults import gate_scaled, plant
from tests.helpers.keras_models import both_generations, chain
from tests.helpers.onnx_files import edit_model
from tests.helpers.samples import converted_sample, edit_reference


def test_layers_of_another_converters_file_are_paired_by_value(tmp_path):
    def anonymous(model):
        del model.metadata_props[:]
        for node in model.graph.node:
            node.name = ""

    model = converted_sample("saturated", tmp_path)
    faulty = tmp_path / "faulty.onnx"
    plant(gate_scaled, model, "gru", faulty)
    for path in (model, faulty):
        edit_model(path, anonymous)
    report = verify(model)
    assert report.passed and "paired by value" in said(report)
    assert verify(faulty, reference_path(model)).layer == "gru"


@pytest.mark.parametrize("uneven", ["more layers", "more nodes"])
def test_a_layer_is_paired_though_others_of_its_shape_are_not(tmp_path, uneven):
    def change(probe):
        others = {"loop": -probe.layers["encoder/forward"]} | probe.layers if uneven == "more layers" else {}
        return replace(probe, layers=others | {"encoder/forward": probe.layers["encoder/forward"]})

    model = converted_sample("classifier", tmp_path)
    edit_model(model, lambda m: m.ClearField("metadata_props"))
    edit_reference(model, change)
    assert verify(model).passed
    plant(gate_scaled, model, "encoder", model)
    report = verify(model)
    assert report.layer == "encoder/forward"
    assert ("not compared: 'loop'" in report.failure) == (uneven == "more layers")


def test_constant_outputs_do_not_vouch_for_layers_that_were_not_found(tmp_path):
    model = converted_sample("saturated", tmp_path)
    edit_reference(model, lambda p: replace(p, layers={"wider": np.tile(p.layers["gru"], 2)}))
    report = verify(model)
    assert report.status == "unverified" and "nothing tests them: wider" in report.failure
    edit_reference(model, lambda p: replace(p, layers={}))
    assert "proves little" in said(verify(model))


def test_layers_that_go_uncompared_are_mentioned(tmp_path):
    model = converted_sample("saturated", tmp_path)
    edit_reference(model, lambda p: replace(p, layers={"gru": p.layers["gru"], "ghost": np.ones((2, 2, 9), "f")}))
    notes = {note.kind: note.text for note in verify(model).notes if "not compared" in note.text}
    assert notes["warning"].endswith(": ghost.") and notes["info"].endswith(": rnn.")
    plant(gate_scaled, model, "rnn", model)
    assert "earlier layer that was not compared: 'rnn'" in verify(model).failure


@pytest.mark.slow
@both_generations
def test_a_lower_cell_of_a_stack_is_compared(package, tmp_path):
    cells = [package.layers.LSTMCell(3), package.layers.GRUCell(2), package.layers.GRUCell(4)]
    model = chain(package.layers.Masking(), package.layers.RNN(cells, go_backwards=True, name="stack"))
    converted, faulty = convert(model, tmp_path), tmp_path / "faulty.onnx"
    for layer in converted.layers:
        plant(gate_scaled, converted.path, layer.node, faulty)
        assert verify(faulty, converted.reference_path).layer == layer.name
