"""The gate runs the encoder and the step, and catches each way in which they can differ from the whole model."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from tf_keras import layers

import onnx_rnn
from onnx_rnn.edge.decoder import part_paths
from onnx_rnn.edge.decoding import free_steps
from onnx_rnn.gate.reference import Probe, load_reference, reference_path, save_reference
from onnx_rnn.onnx_file.targets import TARGETS
from tests.helpers.conversion import convert
from tests.helpers.onnx_files import recurrent_ops
from tests.helpers.targets import require
from tests.helpers.translators import around, dot, translator

pytestmark = pytest.mark.slow


def edit(path, change):
    model = onnx.load(path)
    change(model)
    onnx.save(model, path)


def scaled(name, factor):
    def change(model):
        weights = [one for one in model.graph.initializer if name in one.name and one.data_type == one.FLOAT]
        array = onnx.numpy_helper.to_array(weights[0])
        weights[0].CopyFrom(onnx.numpy_helper.from_array(array * np.float32(factor), weights[0].name))

    return change


def forget_a_state(model):
    entry = json.loads(model.metadata_props[0].value)
    model.metadata_props[0].value = json.dumps(entry | {"states": entry["states"][1:]})


def hide_the_rows_of_states(model):
    for value in model.graph.input:
        if value.name.endswith("_h_in"):
            value.type.tensor_type.shape.dim[1].dim_param = "rows"
        if value.name.startswith("context_0"):
            value.type.tensor_type.shape.dim[1].dim_param = "rows"


@pytest.mark.parametrize(("part", "weight"), [(0, "keys"), (1, "decoder_0/R")])
def test_a_changed_weight_in_either_part_is_drift(part, weight, translated):
    edit(part_paths(translated)[part], scaled(weight, 1.01))
    report = onnx_rnn.verify(translated)
    assert report.status == "drift" and "a token at a time" in report.failure


def test_the_parts_are_checked_when_the_cpu_stands_in_for_a_provider(translated):
    edit(part_paths(translated)[1], scaled("decoder_0/R", 1.01))
    assert onnx_rnn.verify(translated, providers=["rocm"], allow_fallback=True).status == "drift"


def test_a_state_that_is_not_carried_is_no_pass(translated):
    for path in part_paths(translated):
        edit(path, forget_a_state)
    assert not onnx_rnn.verify(translated).passed


def test_a_state_that_does_not_follow_its_beam_is_drift(translated):
    edit(part_paths(translated)[1], hide_the_rows_of_states)
    failed = [result.probe for result in onnx_rnn.verify(translated).results if result.status == "drift"]
    assert failed and all(name.endswith("in beams") for name in failed)


def test_a_fault_shows_though_every_probability_is_within_the_tolerance(tmp_path):
    model = around(lambda y, _, h: layers.Dense(3000, "softmax")(layers.GRU(6, return_sequences=True)(y, h) / 20), 4)
    converted = convert(model, tmp_path, decoder="target")
    edit(converted.decoder_paths[1], scaled("/R", 1.01))
    found = {c.kind for result in onnx_rnn.verify(converted.path).results for c in result.comparisons if not c.agrees}
    assert found == {"head"}


def test_a_wrong_split_is_kept_apart_from_the_good_files(translated, monkeypatch):
    before = {path: path.read_bytes() for path in translated.parent.iterdir()}
    monkeypatch.setattr(free_steps._Freeing, "_is_uniform", lambda *_: True)
    aligned = around(lambda y, memory, _: layers.Dense(5)(layers.GRU(6, return_sequences=True)(y) + memory), 6)
    with pytest.raises(onnx_rnn.DriftError, match="a token at a time") as failure:
        convert(aligned, translated.parent, decoder="target")
    assert {path: path.read_bytes() for path in before} == before
    assert onnx_rnn.verify(failure.value.conversion.path).status == "drift"


def test_probes_of_one_step_do_not_verify_a_decoder(translated):
    reference = load_reference(reference_path(translated))
    probe = reference.probes[0]
    inputs, outputs = probe.inputs | {"target": probe.inputs["target"][:, :1]}, probe.outputs["scores"][:, :1]
    short = Probe("short", inputs, {"scores": outputs})
    save_reference(replace(reference, probes=[short], head_ops={}), reference_path(translated))
    report = onnx_rnn.verify(translated)
    assert report.status == "unverified" and "has one step" in report.failure


def test_a_fault_of_a_target_that_the_table_lacks_makes_scans_in_both_parts(tmp_path, request, monkeypatch):
    require(request, "openvino")
    monkeypatch.setitem(TARGETS, "openvino", replace(TARGETS["openvino"], limits=()))
    converted = convert(
        translator(recurrent_activation="hard_sigmoid"), tmp_path, decoder="target", targets=["openvino"]
    )
    assert list(map(recurrent_ops, converted.decoder_paths)) == [["Scan"], ["Scan"]]
    assert onnx_rnn.verify(converted.path).passed


def test_both_parts_are_written_for_the_targets_and_run_there(tmp_path, request):
    require(request, "openvino", "tract")
    model = translator(attend=dot, masked=True, recurrent_activation="hard_sigmoid")
    converted = convert(model, tmp_path, decoder="target", targets=["openvino", "tract"])
    stepped = {result.provider for result in converted.report.results if "a token at a time" in result.probe}
    assert stepped == {"cpu", "openvino", "tract"}
    assert not any(node.op_type == "LSTM" for path in converted.decoder_paths for node in onnx.load(path).graph.node)
