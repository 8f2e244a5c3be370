"""Graph models that the real converter wrote give what the real TensorFlow.js gave."""

import json

import pytest
import tensorflow as tf
from google.protobuf import json_format

from tests.helpers.commands import assert_refused
from tests.helpers.conversion import convert
from tests.helpers.tfjs import TFJS, assert_gives_recorded, copy_of, weight_entries


def without_signature(document):
    del document["signature"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "change", "nodes"),
    [("graph_fused", None, ["GRU"]), ("graph_fused", without_signature, ["GRU"]), ("graph_masked", None, ["LSTM"] * 2)],
)
def test_a_graph_model_gives_what_tensorflow_js_gave(case, change, nodes, tmp_path):
    """The first case has the converter's default loops, which carry their weights. The last has `While` nodes."""
    converted = convert(copy_of(case, tmp_path, change), tmp_path)
    assert converted.recurrent_ops == nodes
    assert_gives_recorded(converted.path, case)


def test_a_constant_without_a_weight_is_not_read_as_zeros(tmp_path):
    path = copy_of("graph_fused", tmp_path, lambda document: weight_entries(document)[0].update(name="other"))
    assert_refused(path, "no value for the constant")


def test_a_binary_graph_with_emptied_constants_is_not_read_as_zeros(tmp_path):
    topology = json.loads((TFJS / "graph_fused" / "model.json").read_text())["modelTopology"]
    graph = json_format.ParseDict(topology, tf.compat.v1.GraphDef())
    (tmp_path / "tensorflowjs_model.pb").write_bytes(graph.SerializeToString())
    assert_refused(tmp_path / "tensorflowjs_model.pb", "before 1.0")


@pytest.mark.slow
def test_the_evidence_does_not_claim_that_tensorflow_js_ran(tmp_path):
    assert convert(TFJS / "graph_fused" / "model.json", tmp_path).report.evidence == "cpu-rewritten"
