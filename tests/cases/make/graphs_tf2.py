"""TensorFlow 2 SavedModels. Needs TensorFlow 2.22 and tf-keras 2.22."""

import tensorflow as tf
import tf_keras
from graphs_common import (
    draw_feeds,
    frames,
    integers,
    is_selected,
    normal,
    padded,
    random_weight,
    start_case,
    write_case,
)

SOURCE = "saved_model"
PRODUCER = f"tensorflow {tf.__version__}"
WITH_KERAS = f"tf-keras {tf_keras.__version__}, {PRODUCER}"


def run_files(feed):
    """Loads afresh for each sample, so that none sees the state that another left."""
    loaded = tf.saved_model.load(SOURCE)
    outputs = loaded.signatures["serving_default"](**{name: tf.constant(value) for name, value in feed.items()})
    return {name: outputs[name].numpy() for name in sorted(outputs)}


def case(draw, nodes, producer=PRODUCER):
    """Writes the case of a model, which takes a generator and returns its variables and its one function."""

    def write(model):
        if not is_selected(model.__name__):
            return
        rng = start_case(model.__name__)
        # A bare module leaves out the traces of each Keras layer, which are most of a file's size.
        module = tf.Module()
        module.weights, serve = model(rng)
        tf.saved_model.save(module, SOURCE, serve.get_concrete_function())
        feeds = draw_feeds(rng, draw)
        oracle = f"The saved files, loaded and run by TensorFlow {tf.__version__} on a CPU."
        write_case(model, producer, SOURCE, [], feeds, [run_files(feed) for feed in feeds], oracle, nodes)

    return write


def variables(rng, **shapes):
    return [tf.Variable(random_weight(rng, name, shape), name=name) for name, shape in shapes.items()]


def serve_keras(rng, spec, *layers):
    model = tf_keras.Sequential([tf_keras.Input(type_spec=spec), *layers])
    for weight in model.weights:
        weight.assign(random_weight(rng, weight.name, weight.shape.as_list()))
    return list(model.weights), tf.function(lambda x: {"y": model(x)}, input_signature=[spec])


@case(frames(3, batch=2), nodes=1, producer=WITH_KERAS)
def tf2_keras_stateful_lstm(rng):
    """A stateful tf-keras LSTM with a fixed batch of 2, saved as a signature with no Keras metadata."""
    lstm = tf_keras.layers.LSTM(4, stateful=True, return_sequences=True)
    weights, serve = serve_keras(rng, tf.TensorSpec([2, None, 3], name="x"), lstm, tf_keras.layers.Dense(5))
    return [*weights, *lstm.states], serve


def left_padded_tokens(rng, batch, steps):
    return {"tokens": padded(rng, integers(rng, 1, 9, batch, steps), left=True)}


@case(left_padded_tokens, nodes=1, producer=WITH_KERAS)
def tf2_keras_masked_go_backwards(rng):
    """A tf-keras GRU with go_backwards, masked by an Embedding, on left-padded rows; no Keras metadata."""
    return serve_keras(
        rng,
        tf.TensorSpec([None, None], tf.int32, "tokens"),
        tf_keras.layers.Embedding(9, 3, mask_zero=True),
        tf_keras.layers.GRU(4, go_backwards=True, return_sequences=True),
    )


@case(lambda rng, batch, steps: {"h0": normal(rng, batch, 4, scale=0.5), "x": normal(rng, batch, steps, 3)}, nodes=1)
def tf2_autograph_gru(rng):
    """A tf.Module whose `for t in tf.range` loop computes PyTorch's GRU from a fed state."""
    w, u, w_bias, u_bias = weights = variables(rng, w=[3, 12], u=[4, 12], w_bias=[12], u_bias=[12])

    @tf.function(input_signature=[tf.TensorSpec([None, None, 3], name="x"), tf.TensorSpec([None, 4], name="h0")])
    def serve(x, h0):
        x, h = tf.transpose(x, [1, 0, 2]), h0
        sequence = tf.TensorArray(tf.float32, tf.shape(x)[0])
        for t in tf.range(tf.shape(x)[0]):
            x_r, x_z, x_n = tf.split(x[t] @ w + w_bias, 3, axis=1)
            h_r, h_z, h_n = tf.split(h @ u + u_bias, 3, axis=1)
            candidate = tf.tanh(x_n + tf.sigmoid(x_r + h_r) * h_n)
            h = candidate + tf.sigmoid(x_z + h_z) * (h - candidate)
            sequence = sequence.write(t, h)
        return {"h": h, "y": tf.transpose(sequence.stack(), [1, 0, 2])}

    return weights, serve


@case(frames(3), nodes=1)
def tf2_block_lstm_v2(rng):
    """The raw BlockLSTMV2 op with peepholes, whose gate order is not that of BlockLSTM."""
    w, b, wci, wcf, wco = weights = variables(rng, w=[3 + 5, 20], b=[20], wci=[5], wcf=[5], wco=[5])

    @tf.function(input_signature=[tf.TensorSpec([None, None, 3], name="x")])
    def serve(x):
        zeros = tf.zeros([tf.shape(x)[0], 5])
        block = tf.raw_ops.BlockLSTMV2(
            seq_len_max=tf.shape(x, tf.int64)[1],
            x=tf.transpose(x, [1, 0, 2]),
            cs_prev=zeros,
            h_prev=zeros,
            w=w,
            b=b,
            wci=wci,
            wcf=wcf,
            wco=wco,
            use_peephole=True,
        )
        return {"c": block.cs[-1], "y": tf.transpose(block.h, [1, 0, 2])}

    return weights, serve
