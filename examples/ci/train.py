"""Three small models that train in a moment, for docs/how-to/gate-a-repository.md."""

from pathlib import Path

import keras
import numpy as np
import onnx

import onnx_rnn

TASKS = {
    "trend": (keras.layers.LSTM, lambda x: np.eye(2)[(x[:, -3:, 0].sum(axis=1) > 0) * 1]),
    "loudest": (keras.layers.GRU, lambda x: np.eye(3)[x[:, -1].argmax(axis=1)]),
    "forecast": (keras.layers.SimpleRNN, lambda x: x[:, -2:, 1].mean(axis=1, keepdims=True)),
}


def train(name, rows=500, units=16, shuffle_labels=False):
    """Write models/NAME.keras, its conversion, and labelled data that it was not trained on."""
    layer, answer = TASKS[name]
    test, x = np.split(np.random.default_rng(0).normal(0, 0.3, (2000 + rows, 20, 3)).astype("float32"), [2000])
    keras.utils.set_random_seed(0)
    steps = keras.Input((None, 3), name="x")
    state, head = layer(units)(steps), keras.layers.Dense(answer(x).shape[1], name="y")
    model = keras.Model(steps, head(state))

    # Only the last layer is fitted, by least squares.
    targets = np.random.default_rng(0).permutation(answer(x)) if shuffle_labels else answer(x)
    states = np.c_[keras.Model(steps, state)(x), np.ones(rows)]
    fitted = np.linalg.solve(states.T @ states + 0.01 * np.eye(units + 1), states.T @ targets)
    head.set_weights([fitted[:-1], fitted[-1]])

    Path("models").mkdir(exist_ok=True)
    model.save(f"models/{name}.keras")
    onnx_rnn.convert(f"models/{name}.keras", f"models/{name}.onnx")
    np.savez(f"models/{name}.labelled.npz", **{"in/x": test, "label/y": answer(test)})


def round_weights(name):
    """Round the weights of an ONNX file to half precision, as a careless tool might."""
    model = onnx.load(f"models/{name}.onnx")
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            rounded = onnx.numpy_helper.to_array(tensor).astype("float16").astype("float32")
            tensor.CopyFrom(onnx.numpy_helper.from_array(rounded, tensor.name))
    onnx.save(model, f"models/{name}.onnx")
