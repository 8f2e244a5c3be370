"""A layers model gives what the real TensorFlow.js gave, or what Keras gave if TensorFlow.js cannot run it."""

import json
import re

import h5py
import numpy as np
import pytest

from onnx_rnn import RefusedError
from onnx_rnn.from_tensorflow.files.keras_config import objects
from onnx_rnn.from_tensorflow.keras.tfjs.layers import ACTIVATIONS, SETTINGS
from tests.helpers.commands import assert_refused, said
from tests.helpers.conversion import convert
from tests.helpers.paths import KERAS1_GRU
from tests.helpers.tfjs import TFJS, assert_gives_recorded, copy_of, settings_of

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("case", "nodes"),
    [
        ("stateful", "LSTM GRU"),
        pytest.param("mask_left_for_decoder", "LSTM GRU", marks=slow),
        pytest.param("equal_shapes", "LSTM LSTM GRU GRU", marks=slow),
        pytest.param("masked_tokens", "LSTM GRU RNN", marks=slow),
        pytest.param("mask_longer_than_sequence", "LSTM LSTM", marks=slow),
        pytest.param("masks_in_branches", "RNN GRU RNN LSTM", marks=slow),
        pytest.param("nested_models", "LSTM GRU GRU", marks=slow),
        pytest.param("model_comes_first", "LSTM RNN GRU", marks=slow),
        pytest.param("stacked_cells", "GRU GRU RNN LSTM", marks=slow),
        pytest.param("initial_states", "LSTM LSTM", marks=slow),
        pytest.param("activations_and_merges", "GRU", marks=slow),
        pytest.param("convolutions", "LSTM", marks=slow),
        pytest.param("keras2_quantized", "LSTM LSTM", marks=slow),
    ],
)
def test_a_model_gives_what_tensorflow_js_gave(case, nodes, tmp_path):
    converted = convert(TFJS / case, tmp_path)
    assert sorted(converted.recurrent_ops) == sorted(nodes.split())
    assert_gives_recorded(converted.path, case)
    assert converted.report.evidence == "cpu-rewritten"  # TensorFlow.js itself did not run
    has_left_over_mask = case.startswith(("mask_", "masks_", "nested"))
    assert ("that of an earlier layer" in said(converted, "warning")) == has_left_over_mask


def test_every_layer_and_activation_is_in_a_recorded_case():
    documents = [json.loads(path.read_text()) for path in TFJS.glob("*/model.json")]
    layers = [one for document in documents if not document["convertedBy"] for one in objects(document)]
    assert SETTINGS.keys() <= {kind for kind, _ in layers}
    assert set(ACTIVATIONS) <= {settings.get("activation") for _, settings in layers}


@slow
@pytest.mark.parametrize(
    ("case", "words"),
    [("keras2_masked", "masks follow other rules"), ("keras3_edited", "ignores negative_slope=0.1; hard_sigmoid is")],
)
def test_where_keras_differs_a_note_gives_the_option_for_its_results(case, words, tmp_path):
    converted = convert(TFJS / case, tmp_path)
    assert_gives_recorded(converted.path, case)
    note = said(converted, "assumption")
    assert words in note
    version = re.search(r"give --keras-version ([\d.]+\d)", note)[1]
    assert_gives_recorded(convert(TFJS / case, tmp_path, keras_version=version).path, case, "keras_runs.json")


@slow
@pytest.mark.parametrize("case", ["keras2_not_runnable", "keras3_h5", "keras3_archive"])
def test_what_tensorflow_js_cannot_run_gives_what_keras_gave(case, tmp_path):
    converted = convert(TFJS / case, tmp_path)
    assert sorted(converted.recurrent_ops) == ["GRU", "GRU", "LSTM", "LSTM"]
    assert_gives_recorded(converted.path, case)
    assert f"So it is computed as in Keras {case[5]}." in said(converted, "assumption")


@slow
def test_a_keras_1_model_gives_what_its_hdf5_file_does(tmp_path):
    with h5py.File(KERAS1_GRU) as file:
        topology = {"keras_version": "1.2.2", "model_config": json.loads(file.attrs["model_config"])}
        groups = file["model_weights"].values()
        named = [(name.decode(), group[name][()]) for group in groups for name in group.attrs["weight_names"]]
    entries = [{"name": name.removesuffix(":0"), "shape": array.shape, "dtype": "float32"} for name, array in named]
    document = {"modelTopology": topology, "weightsManifest": [{"paths": ["w.bin"], "weights": entries}]}
    (tmp_path / "model.json").write_text(json.dumps(document))
    (tmp_path / "w.bin").write_bytes(b"".join(np.float32(array).tobytes() for _, array in named))
    ours, twin = convert(tmp_path / "model.json", tmp_path), convert(KERAS1_GRU, tmp_path / "twin")
    assert ours.recurrent_ops == ["GRU"]
    assert [one.raw_data for one in ours.graph.initializer] == [one.raw_data for one in twin.graph.initializer]


def test_defaults_and_camel_case_are_read_as_tensorflow_js_reads_them(tmp_path):
    def edit(document):
        lstm, gru = settings_of(document, "LSTM"), settings_of(document, "GRU")
        del lstm["recurrent_activation"], lstm["activation"], gru["reset_after"]
        lstm["returnSequences"], gru["recurrent_activation"] = lstm.pop("return_sequences"), "hardSigmoid"

    converted = convert(copy_of("mask_left_for_decoder", tmp_path, edit), tmp_path)
    assert_gives_recorded(converted.path, "mask_left_for_decoder")


def _added_the_other_way_round(document):
    next(one for one in document["modelTopology"]["config"]["layers"] if one["class_name"] == "Add")["inbound_nodes"][
        0
    ].reverse()


def _as_class(name):
    return lambda document: document["modelTopology"]["config"]["layers"][2].update(class_name=name)


@pytest.mark.parametrize(
    ("case", "change", "words"),
    [
        pytest.param("masks_in_branches", _added_the_other_way_round, "has spoilt", marks=slow),
        ("mask_left_for_decoder", lambda one: settings_of(one, "RepeatVector").update(n=7), "mask of another shape"),
        ("mask_left_for_decoder", _as_class("Attention"), "not part of TensorFlow.js"),
        ("mask_left_for_decoder", _as_class("UpSampling2D"), "cannot tell what TensorFlow.js computes"),
    ],
)
def test_what_has_no_known_result_in_tensorflow_js_is_refused(case, change, words, tmp_path):
    with pytest.raises(RefusedError, match=words):
        convert(copy_of(case, tmp_path, change), tmp_path)


def test_other_weights_cannot_be_given(tmp_path):
    assert_refused(copy_of("stateful", tmp_path), "--weights does not apply", "--weights", KERAS1_GRU)


@slow
def test_a_negative_axis_that_tensorflow_js_takes_for_the_last_is_refused(tmp_path):
    def join_twice(document):
        model = document["modelTopology"]["config"]
        last, name = model["output_layers"][0], {"name": "joined"}
        calls = {"inbound_nodes": [[[*last, {}]] * 2]}
        model["layers"].append(name | calls | {"class_name": "Concatenate", "config": name | {"axis": -2}})
        model["output_layers"] = [["joined", 0, 0]]

    path = copy_of("initial_states", tmp_path, join_twice)
    with pytest.raises(RefusedError, match=r"the last axis in place of axis -2.*--keras-version"):
        convert(path, tmp_path)
    (joined,) = convert(path, tmp_path, keras_version="2.15.0").run(*[np.ones((1, 5, n), "f") for n in (3, 2)])
    assert joined.shape == (1, 10, 4)
