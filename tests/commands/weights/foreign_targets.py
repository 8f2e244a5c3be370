"""Load exported weights into PyTorch or TensorFlow 1 and run them. It runs under their Python, which may be 3.7.

Each argument is a file from `onnx-rnn weights` with one layer. x.npy lies beside it, and NAME.npy gets the output.
"""

import json
import os
import sys

import numpy as np


def run_pytorch(layer, arrays, x):
    import torch

    module = getattr(torch.nn, layer["target"].rpartition(".")[2])(batch_first=True, **layer["arguments"])
    module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return module(torch.from_numpy(x))[0].detach().numpy()


def run_tf1(layer, arrays, x):
    import tensorflow as tf

    target = tf
    for part in layer["target"].split(".")[1:]:
        target = getattr(target, part)
    with tf.Graph().as_default(), tf.Session() as session:
        cell = target(**layer["arguments"])
        y = tf.nn.dynamic_rnn(cell, tf.constant(x), dtype=tf.float32)[0]
        assert len(cell.weights) == len(arrays)
        for variable in cell.weights:
            variable.load(arrays["forward/" + variable.op.name.split("/", 2)[2]], session)
        return session.run(y)


for path in sys.argv[1:]:
    file = np.load(path)
    manifest = json.loads(str(file["manifest"]))
    (layer,) = manifest["layers"]
    arrays = {name: file[layer["name"] + "/" + name] for name in layer["arrays"]}
    run = run_pytorch if manifest["layout"] == "pytorch" else run_tf1
    np.save(path[: -len(".npz")], run(layer, arrays, np.load(os.path.join(os.path.dirname(path), "x.npy"))))
