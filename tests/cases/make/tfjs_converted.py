"""Make TensorFlow.js models with the real converter, from Keras 2, Keras 3 and SavedModels.

    pip install tensorflowjs==4.22.0 'setuptools<80' && pip install protobuf==6.31.1
    python tfjs_converted.py tests/cases/tfjs

runs.json gets the outputs of Keras. For the cases that TensorFlow.js can run, whose folders are printed, have
tfjs_recorder.js replace them. keras_runs.json keeps those of Keras, where the two differ.
"""

import json
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tf_keras
from tensorflowjs.converters import converter

RANDOM = np.random.default_rng(0)
TIME = np.arange(6)
REAL = np.stack([TIME >= 0, TIME < 4, TIME >= 2, TIME % 2 == 1])
FLOATS = np.round(RANDOM.normal(size=(4, 6, 3)) * REAL[..., None], 2)
TOKENS = RANDOM.integers(1, 9, (4, 6)) * REAL


def randomized(model):
    for weight in model.weights:
        weight.assign(RANDOM.uniform(-0.6, 0.6, weight.shape).astype("float32") + ("variance" in weight.name))
    return model


def tagger(package, *last, **settings):
    layers = package.layers
    pairs = [layers.Bidirectional(layers.LSTM(3, return_sequences=True, **settings), "sum") for _ in range(2)]
    start = [package.Input([6], dtype="int32"), layers.Embedding(9, 3, mask_zero=True)]
    return randomized(package.Sequential([*start, *pairs, layers.TimeDistributed(layers.Dense(3)), *last]))


def branches(package):
    layers, x = package.layers, package.Input([6, 3])
    inner = package.Sequential([package.Input([6, 3]), layers.GRU(3, return_sequences=True), layers.Dense(3)])
    both = layers.Bidirectional(layers.GRU(3, recurrent_activation="hard_sigmoid", return_sequences=True), "sum")
    y = layers.Add()([inner(x), both(layers.Conv1D(3, 2, padding="causal")(x))])
    y = layers.RNN([layers.LSTMCell(3), layers.LSTMCell(3)])(layers.BatchNormalization()(y))
    return randomized(package.Model(x, layers.Dense(3)(y)))


def fused():
    layers = tf_keras.layers
    front = [layers.Reshape([6, 3, 1]), layers.Conv2D(2, 2, padding="same"), layers.PReLU(shared_axes=[1, 2])]
    front += [layers.DepthwiseConv2D(2, padding="same", activation="relu6"), layers.Reshape([6, 6])]
    back = [layers.Dense(5), layers.LeakyReLU(0.1), layers.Dense(4, "elu"), layers.Dense(3), layers.PReLU()]
    return randomized(tf_keras.Sequential([tf_keras.Input([6, 3]), *front, layers.GRU(4), *back, layers.Dense(2)]))


def write(folder, model, x, ending, *flags):
    formats = {"h5": "keras", "keras": "keras_keras", "saved": "tf_saved_model"}
    with tempfile.TemporaryDirectory() as scratch:
        saved = f"{scratch}/model.{ending}"
        model.save(saved)
        kind = "graph" if ending == "saved" else "layers"
        converter.convert(
            [f"--input_format={formats[ending]}", f"--output_format=tfjs_{kind}_model", *flags, saved, str(folder)]
        )
    runs = [{"inputs": [x.tolist()], "outputs": [np.round(np.float64(model(x)), 8).tolist()]}]
    (folder / "runs.json").write_text(json.dumps(runs) + "\n")
    return folder


def edited_by_hand(folder):
    """The usual edits that make TensorFlow.js load what Keras 3 wrote."""
    text = (folder / "model.json").read_text().replace("batch_shape", "batchInputShape")
    document = json.loads(text)
    for weight in document["weightsManifest"][0]["weights"]:
        name = weight["name"].split("/", 1)[1]
        weight["name"] = name.replace("/forward_", "/forward_forward_").replace("/backward_", "/backward_forward_")
    (folder / "model.json").write_text(json.dumps(document))
    return folder


def keeping_keras_runs(folder):
    (folder / "keras_runs.json").write_text((folder / "runs.json").read_text())
    return folder


def main(root):
    write(root / "keras2_not_runnable", branches(tf_keras), FLOATS, "h5")
    write(root / "keras3_h5", branches(keras), FLOATS, "h5")
    write(root / "keras3_archive", branches(keras), FLOATS, "keras")
    pooled = tagger(tf_keras, tf_keras.layers.GlobalAveragePooling1D())
    hard = tagger(keras, keras.layers.LeakyReLU(0.1), recurrent_activation="hard_sigmoid")
    shards = "--weight_shard_size_bytes=301"
    runnable = [
        keeping_keras_runs(write(root / "keras2_masked", pooled, TOKENS, "h5")),
        keeping_keras_runs(edited_by_hand(write(root / "keras3_edited", hard, TOKENS, "h5"))),
        write(root / "keras2_quantized", pooled, TOKENS, "h5", shards, "--quantize_uint8=*/kernel",
              "--quantize_uint16=*/bias", "--quantize_float16=*/recurrent_kernel"),
        write(root / "graph_fused", fused(), FLOATS, "saved", "--quantize_uint16=*"),
        write(root / "graph_masked", tagger(tf_keras), TOKENS, "saved", "--control_flow_v2=True"),
    ]  # fmt: skip
    print(*runnable)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
