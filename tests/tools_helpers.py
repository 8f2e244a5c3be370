"""Small models with random weights, for the tests of `inspect`, `rewrite`, `weights` and `compare`."""

import json
import shlex
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cell_wrappers, legacy_cells
from typer.testing import CliRunner

from onnx_rnn.cli.app import app

ROOT = Path(__file__).parent.parent
MODELS, CASES = ROOT / "models", ROOT / "tests" / "cases"
X = np.random.default_rng(1).standard_normal((2, 6, 3)).astype(np.float32)
v1 = tf.compat.v1


def cli(*words):
    return CliRunner().invoke(app, [str(word) for word in words])


def cli_json(*words):
    return json.loads(cli(*words, "--json").stdout)


def run_line(line):
    program, *words = shlex.split(line, comments=True)
    assert program == "onnx-rnn"
    return cli(*words)


def randomized(model, seed=0, scale=0.5):
    random = np.random.default_rng(seed)
    model.set_weights([random.uniform(-scale, scale, array.shape) for array in model.get_weights()])
    return model


def chain(*layers, keras=tf_keras, shape=(None, 3), dtype="float32", seed=0):
    y = x = keras.Input(shape, name="x", dtype=dtype)
    for layer in layers:
        y = layer(y)
    return randomized(keras.Model(x, y), seed)


def save_checkpoint(folder, build, *, seed=0, meta=True):
    """`build` makes the output from x. Returns the prefix, the variables by name, and the output for X."""
    random = np.random.default_rng(seed)
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, None, 3], "x")
        y = tf.identity(build(x), "y")
        values = {}
        for variable in v1.global_variables():
            values[variable.op.name] = random.uniform(-0.5, 0.5, variable.shape).astype(np.float32)
            session.run(variable.initializer, {variable.initializer.inputs[1]: values[variable.op.name]})
        feed = {op.outputs[0]: 1.0 for op in y.graph.get_operations() if op.name in ("keep_prob", "p")} | {x: X}
        prefix = v1.train.Saver().save(session, str(folder / "model.ckpt"), write_meta_graph=meta)
        return Path(prefix), values, session.run(y, feed)


def dynamic(make_cell):
    return lambda x: v1.nn.dynamic_rnn(make_cell(), x, dtype=tf.float32)[0]


def with_dropout(name):
    def cell():
        keep = v1.placeholder(tf.float32, [], name)
        return legacy_cell_wrappers.DropoutWrapper(legacy_cells.LSTMCell(4), output_keep_prob=keep)

    return dynamic(cell)


def clipped_block(x, clip=0.2):
    kernel, bias, zeros = tf.Variable(tf.zeros([7, 16])), tf.Variable(tf.zeros([16])), tf.zeros([4])
    state, peepholes = tf.zeros([tf.shape(x)[0], 4]), dict.fromkeys(("wci", "wcf", "wco"), zeros)
    steps, x = tf.shape(x, tf.int64)[1], tf.transpose(x, [1, 0, 2])
    block = tf.raw_ops.BlockLSTM(
        seq_len_max=steps, x=x, cs_prev=state, h_prev=state, w=kernel, b=bias, cell_clip=clip, **peepholes
    )
    return tf.transpose(block.h, [1, 0, 2])
