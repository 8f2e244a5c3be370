"""The exported graph is as short as one built by hand, and still computes what Keras does."""

import keras
import numpy as np
import onnx
import onnx_ir as ir
import pytest
import tf_keras
from edge_models import assert_close, build, every_mask, ops, run, values
from tf_keras import layers

import onnx_rnn
from onnx_rnn.onnx_graph.cleanup import finish, simplify
from onnx_rnn.onnx_graph.naming import order_nodes, rename


@pytest.fixture
def converted(tmp_path):
    def convert(model, x, shape=None):
        path = onnx_rnn.convert(model, tmp_path / "m.onnx", options=onnx_rnn.SourceOptions(shape=shape or {})).path
        assert_close(run(path, x=x)[0], model(x))
        return path

    return convert


def sequences(layer, width, **arguments):
    return layer(width, return_sequences=True, **arguments)


def test_a_stack_stays_time_major_through_dense_and_batch_norm(converted):
    between = [layers.BatchNormalization(), layers.Dense(6), layers.BatchNormalization(), layers.ReLU()]
    model = build((None, 3), sequences(layers.LSTM, 5), *between, layers.GRU(4))
    path = converted(model, values(2, 7, 3))
    assert ops(path) == ["Transpose", "LSTM", "Squeeze", "MatMul", "Add", "Relu", "GRU", "Squeeze"]


def test_the_last_step_is_read_from_the_final_state(converted):
    path = converted(build((None, 3), sequences(layers.LSTM, 5), lambda y: y[:, -1]), values(2, 7, 3))
    assert ops(path) == ["Transpose", "LSTM", "Squeeze"]
    assert onnx.load(path).graph.node[1].output[0] == ""


def test_the_last_step_of_both_directions_is_no_final_state(converted):
    model = build((None, 3), layers.Bidirectional(sequences(layers.GRU, 4)), lambda y: y[:, -1])
    assert ops(converted(model, values(2, 7, 3))) == ["Transpose", "GRU", "Transpose", "Reshape", "Gather"]


def test_directions_are_joined_by_one_copy_and_ids_are_transposed(converted):
    both = [keras.layers.Bidirectional(sequences(keras.layers.LSTM, width)) for width in (4, 3)]
    path = converted(
        build((None,), keras.layers.Embedding(9, 5), *both, dtype="int32", keras=keras), every_mask(3, 9) - 2
    )
    assert ops(path) == ["Transpose", "Gather", *["LSTM", "Transpose", "Reshape"] * 2]
    shape = onnx.load(path).graph.output[0].type.tensor_type.shape
    assert [size.dim_param or size.dim_value for size in shape.dim] == ["batch", "time", 6]


def test_a_causal_convolution_with_batch_norm_is_one_node(converted):
    front = [layers.Conv1D(4, 3, padding="causal", dilation_rate=2), layers.BatchNormalization(), layers.ReLU()]
    path = converted(build((None, 3), *front, layers.LSTM(5)), values(2, 9, 3))
    assert ops(path) == ["Transpose", "Conv", "Relu", "Transpose", "LSTM", "Squeeze"]


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_an_image_convolution_keeps_its_dilation_over_a_free_width(converted, padding):
    model = build((None, 9, 1), layers.Conv2D(2, (2, 3), padding=padding, dilation_rate=(3, 2)))
    found = ops(converted(model, values(2, 11, 9, 1)))
    assert found.count("Conv") == 1 and len(found) <= 3


def test_masked_layers_stay_packed_and_are_exact_for_every_mask(converted):
    stack = [layers.Bidirectional(sequences(layers.GRU, 3)), layers.Dense(5, "tanh"), layers.LSTM(4)]
    model = build((None,), layers.Embedding(9, 4, mask_zero=True), *stack, dtype="int32")
    found = ops(converted(model, every_mask(6, 9)))
    assert (found.count("Gather"), found.count("ScatterElements"), found.count("Shape")) == (1, 1, 0)


@pytest.mark.parametrize("go_backwards", [False, True])
def test_a_masked_sequence_repeats_its_output_for_every_mask(converted, go_backwards):
    model = build((None, 3), layers.Masking(), sequences(layers.LSTM, 4, go_backwards=go_backwards))
    converted(model, values(64, 6, 3) * (every_mask(6, 9) > 0)[..., None])


def test_fixed_sizes_leave_no_shape_arithmetic_and_no_transpose(converted):
    model = build((None, 3), layers.Masking(), sequences(layers.GRU, 4), layers.TimeDistributed(layers.Dense(2)))
    found = ops(converted(model, values(1, 6, 3) * np.float32([0, 1, 1, 0, 1, 0])[:, None], {"x": [1, 6, 3]}))
    assert not {"Shape", "Range", "Transpose"} & set(found)


def test_fixed_sizes_join_directions_without_a_copy(converted):
    model = build((None, 3), layers.Bidirectional(sequences(layers.LSTM, 4)), layers.GRU(2))
    assert "Transpose" not in ops(converted(model, values(1, 6, 3), {"x": [1, 6, 3]}))


@pytest.mark.parametrize(("generation", "opset"), [(keras, 17), (tf_keras, 14), (tf_keras, 18)])
def test_a_stack_stays_time_major_through_layer_norm(tmp_path, generation, opset):
    kinds, x = generation.layers, values(2, 7, 3)
    model = build((None, 3), sequences(kinds.GRU, 4), kinds.LayerNormalization(), kinds.LSTM(2), keras=generation)
    path = onnx_rnn.convert(model, tmp_path / "m.onnx", opset=opset).path
    assert_close(run(path, x=x)[0], model(x))
    assert ops(path).count("Transpose") == 1 and not {"Shape", "Reshape"} & set(ops(path))


def test_a_repeated_vector_keeps_the_name_of_the_batch(converted):
    model = build((None, 3), layers.GRU(4), layers.RepeatVector(5), sequences(layers.GRU, 2))
    shape = onnx.load(converted(model, values(2, 7, 3))).graph.output[0].type.tensor_type.shape
    assert [size.dim_param or size.dim_value for size in shape.dim] == ["batch", 5, 2]


def tidied(tmp_path, body, constants, result="y"):
    """The ops that are left of a graph over x[a, b, 3], once it is seen to compute the same."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[a, b, 3] x) => (float[?, ?, ?] {result}) {{ {body} }}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    onnx.save(model, tmp_path / "before.onnx")
    edited = ir.serde.deserialize_model(model)
    simplify(edited)
    finish(edited.graph)
    order_nodes(edited.graph)
    rename(edited.graph, ["x"], [result])
    ir.save(edited, tmp_path / "after.onnx")
    for shape in ((2, 5, 3), (4, 4, 3), (1, 1, 3)):
        assert_close(*(run(tmp_path / name, x=values(*shape))[0] for name in ("after.onnx", "before.onnx")))
    return ops(tmp_path / "after.onnx")


@pytest.mark.parametrize(("axis", "expected"), [(2, ["Softmax"]), (0, ["Transpose", "Softmax", "Transpose"])])
def test_transposes_cancel_only_around_ops_that_keep_steps_apart(tmp_path, axis, expected):
    body = f"t = Transpose<perm=[1,0,2]>(x) s = Softmax<axis={axis}>(t) y = Transpose<perm=[1,0,2]>(s)"
    assert tidied(tmp_path, body, {}) == expected


@pytest.mark.parametrize(("order", "is_dense"), [([0, 1], True), ([1, 0], False)])
def test_flattening_goes_only_where_the_same_axes_come_back(tmp_path, order, is_dense):
    body = "f = Reshape(x, flat) m = MatMul(f, w) s = Shape(x) l = Gather(s, order) "
    body += "t = Concat<axis=0>(l, n) y = Reshape(m, t)"
    constants = {"flat": [-1, 3], "w": values(3, 2), "order": order, "n": [2]}
    assert (tidied(tmp_path, body, constants) == ["MatMul"]) == is_dense


@pytest.mark.parametrize(("mean", "expected"), [(1, ["MatMul", "Add"]), (1000, ["Mul", "Add", "MatMul"])])
def test_a_large_shift_is_not_folded(tmp_path, mean, expected):
    constants = {"scale": values(3), "shift": np.float32([mean, 0.5, 1]), "w": values(3, 2)}
    assert tidied(tmp_path, "s = Mul(x, scale) t = Add(s, shift) y = MatMul(t, w)", constants) == expected


@pytest.mark.parametrize(
    ("steps", "axis", "is_whole"), [("p, q, r", 1, True), ("p, q, r", 2, True), ("q, p, r", 1, False)]
)
def test_steps_that_are_stacked_in_order_were_never_apart(tmp_path, steps, axis, is_whole):
    body = f"t = Reshape(x, by_step) p, q, r = Split<axis=1>(t) y = Concat<axis={axis}>({steps})"
    assert ("Split" not in tidied(tmp_path, body, {"by_step": [-1, 3, 1]})) == is_whole


@pytest.mark.parametrize(("start", "step", "is_idle"), [(0, 1, True), (0, 2, False), (1, 1, False)])
def test_taking_every_step_in_order_is_dropped(tmp_path, start, step, is_idle):
    body = "s = Shape(x) n = Gather(s, one) r = Range(start, n, step) g = Gather<axis=1>(x, r) y = Neg(g)"
    assert (tidied(tmp_path, body, {"one": 1, "start": start, "step": step}) == ["Neg"]) == is_idle


@pytest.mark.parametrize(("axis", "is_last"), [(1, True), (3, False)])
def test_the_last_position_needs_no_length(tmp_path, axis, is_last):
    body = "w = Unsqueeze(x, wide) s = Shape(w) n = Gather(s, axis) i = Sub(n, one) y = Gather<axis=1>(w, i)"
    tidy = tidied(tmp_path, body, {"wide": [3], "axis": axis, "one": 1})
    assert "Shape" not in tidy and (index_in(tmp_path / "after.onnx") == -1) == is_last


def index_in(path):
    graph = onnx.load(path).graph
    return next(onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name == graph.node[-1].input[1])


def test_a_shape_is_followed_through_being_unstacked(tmp_path):
    body = "f = Reshape(x, flat) m = MatMul(f, w) s = Shape(x) p, q, r = Split(s) widest = Max(p, p) "
    body += "t = Concat<axis=0>(widest, q, n) y = Reshape(m, t)"
    assert tidied(tmp_path, body, {"flat": [-1, 3], "w": values(3, 2), "n": [2]}) == ["MatMul"]


def test_a_free_size_is_read_once(tmp_path):
    body = "s = Shape(x) n = Gather(s, one) m = Neg(x) t = Shape(m) k = Gather(t, one) "
    body += "sum = Add(n, k) f = Cast<to=1>(sum) y = Mul(m, f)"
    assert tidied(tmp_path, body, {"one": 1}).count("Shape") == 1


def test_adding_zeros_stays_where_it_broadcasts(tmp_path):
    body = "m = ReduceMax<axes=[1]>(x) s = Shape(x) z = ConstantOfShape(s) wide = Add(m, z) y = Add(wide, z)"
    assert tidied(tmp_path, body, {}).count("Add") == 1
