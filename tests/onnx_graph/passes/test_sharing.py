"""Equal constants and nodes are merged, but each layer of the source keeps its own node."""

import onnx
import pytest
import tf_keras

from tests.helpers.arrays import values
from tests.helpers.conversion import assert_converts
from tests.helpers.keras_models import randomized
from tests.helpers.passes import tidied


@pytest.mark.parametrize(("change", "count"), [(0, 1), (1, 2)])
def test_products_with_equal_matrices_are_computed_once(tmp_path, change, count):
    first, second = values(3, 100), values(3, 100).copy()
    second[0, 1] += change
    found = tidied(tmp_path, "p = MatMul(x, v) q = MatMul(x, w) y = Mul(p, q)", {"v": first, "w": second})
    assert found.count("MatMul") == len(onnx.load(tmp_path / "after.onnx").graph.initializer) == count


def test_two_layers_with_equal_weights_share_them_and_stay_two_nodes(tmp_path):
    x, left, right = (
        tf_keras.Input((None, 3)),
        tf_keras.layers.GRU(4, name="left"),
        tf_keras.layers.GRU(4, name="right"),
    )
    model = randomized(tf_keras.Model(x, [left(x), right(x)]))
    right.set_weights(left.get_weights())
    nodes = [node for node in assert_converts(model, tmp_path).graph.node if node.op_type == "GRU"]
    assert [node.name for node in nodes] == ["left", "right"]
    assert nodes[0].input == nodes[1].input
