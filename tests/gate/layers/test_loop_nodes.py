"""A layer that stays a Loop or a Scan is compared step by step, like a recurrent node."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers
from tf_keras.src.layers.rnn import legacy_cells

from onnx_rnn import verify
from onnx_rnn.gate.reference import load_reference, save_reference
from tests.helpers.arrays import weights
from tests.helpers.conversion import convert
from tests.helpers.graph_faults import matrix_scaled, plant_everywhere
from tests.helpers.graphs import dynamic, save_checkpoint
from tests.helpers.keras_models import chain
from tests.helpers.paths import CASES


def masked_backward(folder):
    return chain(layers.Masking(), layers.LSTM(5, activation="swish", go_backwards=True))


def stacked(folder):
    return chain(layers.RNN([layers.GRUCell(4, activation="gelu"), layers.LSTMCell(2)], return_sequences=True))


def convolutional(folder):
    return chain(tf_keras.layers.ConvLSTM1D(2, 2), shape=(None, 4, 3))


def scanned_function(folder):
    kernel = weights(3, 3)
    return tf.function(
        lambda x: tf.scan(lambda h, step: tf.sin(h @ kernel + step), x, tf.zeros_like(x[0])),
        input_signature=[tf.TensorSpec([None, None, 3])],
    )


def cudnn_projected(folder):
    return CASES / "graphs/cudnn_lstm_projection"


def projected(folder):
    return save_checkpoint(folder, dynamic(lambda: legacy_cells.LSTMCell(5, num_proj=2)))[0]


def of_a_cut_sequence(folder):
    return chain(layers.Cropping1D((1, 0)), layers.SimpleRNN(4, activation="gelu"))


@pytest.mark.parametrize(
    ("make", "op"),
    [
        (masked_backward, "Scan"),
        (cudnn_projected, "Scan"),
        pytest.param(of_a_cut_sequence, "Loop", marks=pytest.mark.slow),
        *(
            pytest.param(make, "Scan", marks=pytest.mark.slow)
            for make in (stacked, convolutional, scanned_function, projected)
        ),
    ],
)
def test_a_fault_in_a_loop_is_blamed_on_its_layer(tmp_path, make, op):
    source = make(tmp_path)
    options = {"outputs": ["y"]} if isinstance(source, Path) else {}
    converted, faulty = convert(source, tmp_path, **options), tmp_path / "faulty.onnx"
    (layer,) = converted.layers
    assert layer.op_type == op and not converted.report.power.untested
    found = [verify(faulty, converted.reference_path) for _ in plant_everywhere(matrix_scaled, converted.path, faulty)]
    assert found and {(report.status, report.layer) for report in found} == {("drift", layer.name)}


@pytest.mark.slow
def test_a_reference_of_version_1_is_judged_without_its_loops(tmp_path):
    converted = convert(masked_backward(tmp_path), tmp_path)
    reference = load_reference(converted.reference_path)
    probes = [replace(p, layers={name: np.zeros_like(y) for name, y in p.layers.items()}) for p in reference.probes]
    for version, status in ((1, "pass"), (2, "drift")):
        save_reference(replace(reference, probes=probes, version=version), converted.reference_path)
        assert verify(converted.path).status == status


@pytest.mark.slow
def test_a_decoder_that_gives_only_tokens_is_compared_by_its_scores(tmp_path):
    converted = convert(CASES / "graphs/seq2seq_greedy_decoder/frozen.pb", tmp_path, outputs=["ids"])
    faulty, decoder = tmp_path / "faulty.onnx", converted.layers[-1].name
    found = [verify(faulty, converted.reference_path) for _ in plant_everywhere(matrix_scaled, converted.path, faulty)]
    assert {report.status for report in found} == {"drift"}
    assert decoder in {report.layer for report in found}
