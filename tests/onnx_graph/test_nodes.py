"""The conventions of the ONNX file: node names, weight order, attributes, inputs, outputs and metadata."""

import hashlib
import json

import numpy as np
import onnx
import pytest
import tf_keras
from onnx import helper, numpy_helper

import onnx_rnn
from tests.helpers.conversion import convert
from tests.helpers.keras_models import chain, randomized, saved
from tests.helpers.onnx_files import RECURRENT_OPS

layers = tf_keras.layers


def attributes(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def declared(values):
    """Each value's name, type and sizes."""
    return [
        (
            value.name,
            helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            [size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim],
        )
        for value in values
    ]


class FourLayers:
    def __init__(self, folder):
        ids, h = tf_keras.Input((None,), dtype="int32", name="words"), tf_keras.Input((5,), name="context")
        plain = layers.Embedding(9, 3)(ids)
        masked = layers.Embedding(9, 3, mask_zero=True)(ids)
        both = layers.Bidirectional(layers.LSTM(4, return_sequences=True), name="both")(plain)
        after = layers.GRU(5, name="after")(plain, initial_state=h)
        before = layers.GRU(2, reset_after=False, recurrent_activation="hard_sigmoid", name="before")(masked)
        bare = layers.SimpleRNN(6, use_bias=False, go_backwards=True, name="bare")(plain)
        self.keras = randomized(tf_keras.Model([ids, h], [both, after, before, bare]))
        self.source = saved(self.keras, folder)
        self.conversion = convert(self.source, folder)
        self.onnx = onnx.load(self.conversion.path)
        self.nodes = {node.name: node for node in self.onnx.graph.node if node.op_type in RECURRENT_OPS}

    def weights(self, name):
        stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.onnx.graph.initializer}
        return [stored[tensor] for tensor in self.nodes[name].input[1:4]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return FourLayers(tmp_path_factory.mktemp("structure"))


def test_each_layer_is_one_node_under_its_name(model):
    kinds = {name: node.op_type for name, node in model.nodes.items()}
    assert kinds == {"both": "LSTM", "after": "GRU", "before": "GRU", "bare": "RNN"}
    model.conversion.assert_matches(model.keras, np.array([[0, 3, 0, 8]], "int32"), np.full((1, 5), 0.5, "float32"))


def test_lstm_weights_are_packed_iofc_with_the_forward_direction_first(model):
    def iofc(array):
        i, f, c, o = np.split(array, 4, axis=-1)
        return np.concatenate([i, o, f, c], axis=-1).T

    w, r, b = model.weights("both")
    wrapper = model.keras.get_layer("both")
    for direction, layer in enumerate([wrapper.forward_layer, wrapper.backward_layer]):
        kernel, recurrent, bias = layer.get_weights()
        np.testing.assert_array_equal(w[direction], iofc(kernel))
        np.testing.assert_array_equal(r[direction], iofc(recurrent))
        np.testing.assert_array_equal(b[direction], np.concatenate([iofc(bias), np.zeros(16)]))


def test_gru_weights_are_packed_zrh_with_the_input_bias_first(model):
    kernel, recurrent, bias = model.keras.get_layer("after").get_weights()
    for actual, expected in zip(model.weights("after"), [kernel.T, recurrent.T, bias.ravel()], strict=True):
        np.testing.assert_array_equal(actual, expected[None])


def test_a_layer_without_a_bias_has_a_zero_b(model):
    np.testing.assert_array_equal(model.weights("bare")[2], np.zeros((1, 12)))


def test_optional_inputs_appear_only_when_needed(model):
    present = {name: [bool(tensor) for tensor in node.input[4:]] for name, node in model.nodes.items()}
    assert present == {"both": [], "after": [False, True], "before": [True], "bare": []}


def test_optional_attributes_appear_only_when_needed(model):
    assert attributes(model.nodes["both"]) == {"hidden_size": 4, "direction": b"bidirectional"}
    assert attributes(model.nodes["after"]) == {"hidden_size": 5, "linear_before_reset": 1}
    assert attributes(model.nodes["bare"]) == {"hidden_size": 6, "direction": b"reverse"}
    before = attributes(model.nodes["before"])
    assert (before["linear_before_reset"], before["activations"]) == (0, [b"HardSigmoid", b"Tanh"])
    assert (before["activation_alpha"][0], before["activation_beta"][0]) == pytest.approx((0.2, 0.5))


def test_inputs_and_outputs_keep_their_names_order_types_and_free_sizes(model):
    graph = model.onnx.graph
    assert declared(graph.input) == [("words", "int32", ["batch", "time"]), ("context", "float32", ["batch", 5])]
    both, after, before, bare = declared(graph.output)
    assert both == ("both", "float32", ["batch", "time", 8])
    assert (after, bare) == (("after", "float32", ["batch", 5]), ("bare", "float32", ["batch", 6]))
    assert before == ("before", "float32", ["batch", 2])


def test_the_opset_is_17_with_the_lowest_ir_version(model):
    assert [(entry.domain, entry.version) for entry in model.onnx.opset_import] == [("", 17)]
    assert model.onnx.ir_version == 8


def test_metadata_names_the_source_and_its_layers_but_no_path(model):
    metadata = json.loads({entry.key: entry.value for entry in model.onnx.metadata_props}["onnx_rnn"])
    assert metadata["source_sha256"] == hashlib.sha256(model.source.read_bytes()).hexdigest()
    assert metadata["converter_version"] == onnx_rnn.__version__
    tensors = {layer["name"]: list(layer["tensors"].values()) for layer in metadata["layers"]}
    assert set(tensors) == {"both/forward", "both/backward", "after", "before", "bare"}
    assert tensors["after"] == model.nodes["after"].input[1:4]
    assert model.source.parent.name.encode() not in model.conversion.path.read_bytes()


def test_state_follows_the_models_own_inputs_and_outputs(tmp_path):
    stateful = chain(layers.LSTM(4, stateful=True, name="memory"), batch=2)
    graph = onnx.load(convert(stateful, tmp_path).path).graph
    assert declared(graph.input)[1:] == [("memory_h_in", "float32", [2, 4]), ("memory_c_in", "float32", [2, 4])]
    assert [value.name for value in graph.output] == ["memory", "memory_h_out", "memory_c_out"]


@pytest.mark.parametrize("opset", [14, 18])
@pytest.mark.slow
def test_opsets_14_and_18_match_keras(opset, tmp_path):
    masked = chain(layers.Masking(), layers.GRU(4, return_sequences=True), layers.GlobalAveragePooling1D())
    conversion = convert(masked, tmp_path, opset=opset)
    assert onnx.load(conversion.path).opset_import[0].version == opset
    conversion.assert_matches(masked, np.array([[[0, 0, 0], [1, 2, 3], [3, 1, 0]]], "float32"))
