"""Cases in which the versions of Keras 2 and 3 differ. Each run writes those of the version it finds.

Set KERAS_PACKAGE to choose the import: keras (the default), tensorflow.keras or tf_keras.

| KERAS_PACKAGE    | needs                                                                                |
| keras            | keras 2.0.8, 2.1.6, 2.2.4, 2.2.5 or 2.3.1 with tensorflow 1.15.5, Python 3.7         |
| keras            | keras 2.2.2 with tensorflow 1.10.1, Python 3.6                                       |
| keras            | keras 2.2.4 with theano 1.0.5 and KERAS_BACKEND=theano, Python 3.7                   |
| keras            | keras 3.3.3, 3.10.0 or 3.15.0 with tensorflow 2.22, Python 3.11                      |
| tensorflow.keras | tensorflow 1.12.3 (Python 3.6), 1.13.2, 1.15.5 or 2.4.0 (Python 3.7)                 |
| tf_keras         | tf-keras and tensorflow 2.22, Python 3.11                                            |

The old Pythons need "h5py<3", and Keras 2.2.2 needs keras-applications 1.0.4 and keras-preprocessing 1.0.2.
"""

import importlib
import os

from keras_recorder import Recorder, padded, padded_ids, padded_otherwise

PACKAGE = os.environ.get("KERAS_PACKAGE", "keras")
keras = importlib.import_module(PACKAGE)
engine = importlib.import_module(keras.backend.backend())
layers, Model, Sequential = keras.layers, keras.models.Model, keras.models.Sequential


def masked_states():
    x, h, c = layers.Input((7, 3), name="x"), layers.Input((4,), name="h"), layers.Input((4,), name="c")
    masked = layers.Masking()(x)
    looped = layers.GRU(4, return_sequences=True, return_state=True, name="looped")(masked, initial_state=h)
    unrolled = layers.LSTM(4, return_sequences=True, unroll=True, name="unrolled")(masked, initial_state=[h, c])
    last = layers.SimpleRNN(4, go_backwards=True, name="last")(masked, initial_state=h)
    return Model([x, h, c], [*looped, unrolled, last]), 3, [padded]


def masked_bidirectional():
    x = layers.Input((None, 3), name="x")
    masked = layers.Masking()(x)
    sequence = layers.Bidirectional(layers.LSTM(2, return_sequences=True), name="sequence")(masked)
    last = layers.Bidirectional(layers.GRU(5), merge_mode="sum", name="last")(sequence)
    return Model(x, [sequence, last]), 2, [padded]


def masked_merges():
    a, b = layers.Input((7, 3), name="a"), layers.Input((7, 3), name="b")
    pair = [layers.Masking()(a), layers.Masking()(b)]
    added = layers.GRU(2, return_sequences=True, name="added")(layers.Add()(pair))
    joined = layers.LSTM(4, return_sequences=True, name="joined")(layers.Concatenate()(pair))
    half = layers.SimpleRNN(5, return_sequences=True, name="half_masked")(layers.Add()([pair[0], b]))
    return Model([a, b], [added, joined, half]), 3, [padded, padded_otherwise]


def masked_time_distributed():
    x, ids = layers.Input((2, 5, 3), name="x"), layers.Input((2, 5), dtype="int32", name="ids")
    by_masking = layers.TimeDistributed(layers.GRU(4, return_sequences=True), name="by_masking")(layers.Masking()(x))
    words = layers.TimeDistributed(layers.Embedding(9, 3, mask_zero=True, name="embedding"))(ids)
    by_embedding = layers.TimeDistributed(layers.LSTM(2), name="by_embedding")(words)
    return Model([x, ids], [by_masking, by_embedding]), 2, [padded, padded_ids]


def stacked_states():
    """The widths are equal so that a wrong state order gives wrong numbers, and not an error."""
    x = layers.Input((None, 3), name="x")
    states = [layers.Input((4,), name=f"state_{index}") for index in range(3)]
    stack = layers.RNN([layers.LSTMCell(4), layers.GRUCell(4)], return_sequences=True, return_state=True, name="stack")
    return Model([x, *states], stack(x, initial_state=states)), 2


def masked_stack():
    stack = layers.RNN([layers.GRUCell(4), layers.LSTMCell(4)], return_sequences=True, name="stack")
    return Sequential([layers.Masking(input_shape=(None, 3)), stack]), 0, [padded]


def stateful_bidirectional():
    x = layers.Input(batch_shape=(2, 5, 3), name="x")
    return Model(x, layers.Bidirectional(layers.LSTM(4, return_sequences=True, stateful=True), name="y")(x)), 1


def unlike_directions():
    x = layers.Input((None, 3), name="x")
    forward, backward = layers.LSTM(4, return_sequences=True), layers.GRU(2, return_sequences=True, go_backwards=True)
    return Model(x, layers.Bidirectional(forward, backward_layer=backward, name="y")(layers.Masking()(x))), 2, [padded]


def tensorflow_ops():
    x = layers.Input((None, 3), name="x")
    sequence = layers.GRU(4, return_sequences=True)(engine.reverse(x, [1]) * 0.5 + 0.25)
    pooled = engine.concat([engine.reduce_mean(sequence, axis=1), sequence[:, -1, :2]], axis=-1)
    return Model(x, layers.Dense(2, name="y")(pooled)), 1


def legacy_merge():
    a, b = layers.Input((None, 3), name="a"), layers.Input((None, 2), name="b")
    joined = layers.merge([layers.Masking()(a), b], mode="concat")
    return Model([a, b], layers.merge([layers.GRU(4)(joined), layers.LSTM(4)(b)], mode="mul", name="y")), 2, [padded]


def masked_activations():
    """Steps and features are as many, so that a mask on the wrong axis gives wrong numbers, and not an error."""
    x = layers.Input((6, 6), name="x")
    masked = layers.Masking()(x)
    after_relu = layers.SimpleRNN(2, return_sequences=True, name="after_relu")(layers.ReLU()(masked))
    after_softmax = layers.SimpleRNN(3, return_sequences=True, name="after_softmax")(layers.Softmax()(masked))
    return Model(x, [after_relu, after_softmax]), 2, [padded]


def fixed_batch_time_distributed():
    x = layers.Input(batch_shape=(3, 2, 5, 3), name="x")
    ids = layers.Input(batch_shape=(3, 5, 1), dtype="int32", name="ids")
    inner = layers.TimeDistributed(layers.GRU(4, return_sequences=True), name="inner")(layers.Masking()(x))
    words = layers.TimeDistributed(layers.Embedding(9, 3, mask_zero=True, name="embedding"))(ids)
    outer = layers.LSTM(2, name="outer")(layers.TimeDistributed(layers.GlobalAveragePooling1D())(words))
    return Model([x, ids], [inner, outer]), 2, [padded, lambda rng, shape: padded_ids(rng, shape[:2])[..., None]]


def nested_sequential():
    x = layers.Input((None, 3), name="x")
    inner = Sequential([layers.InputLayer((None, 3)), layers.GRU(4)])
    image = layers.UpSampling2D(interpolation="bilinear", name="y")(layers.Reshape((2, 2, 1))(inner(x)))
    return Model(x, image), 1


def masked_attention():
    x = layers.Input((None, 3), name="x")
    sequence = layers.GRU(4, return_sequences=True)(layers.Masking()(x))
    return Model(x, layers.LSTM(2, name="y")(layers.MultiHeadAttention(2, 3)(sequence, sequence))), 2, [padded]


def theano_front():
    x, h = layers.Input((None, 3), name="x"), layers.Input((4,), name="h")
    convolved = layers.LSTM(2, name="convolved")(layers.Conv1D(5, 3, padding="same")(x))
    started = layers.GRU(4, return_sequences=True, name="started")(layers.Masking()(x), initial_state=h)
    return Model([x, h], [convolved, started]), 2, [padded]


STATE_SHOWS = "Masks with initial states: leading masked steps output that state, but zeros when unrolled"
STATE_HIDDEN = "Masks with initial states: leading masked steps output zeros"
REVERSED = "Stacked cells that take and return their states with the last cell first"
UNLIKE = "Masked Bidirectional whose backward_layer is a GRU of another width than its forward LSTM"

# For each producer: the prefix of its cases' names, and for each model what it shows there.
CASES = {
    "keras 2.0.8": ("k20", {masked_states: STATE_SHOWS, legacy_merge: "Keras 1's Merge layer in a Keras 2 model"}),
    "keras 2.1.6": (
        "k21",
        {stacked_states: REVERSED, masked_time_distributed: "TimeDistributed passes no mask to its RNN"},
    ),
    "keras 2.2.2": ("k222", {stacked_states: REVERSED}),
    "keras 2.2.4": (
        "k224",
        {
            stacked_states: "Stacked cells that take and return their states with the first cell first",
            masked_stack: "Masked stacked cells: a masked step outputs the state of the first cell, not of the last",
            masked_merges: "After Add and Concatenate, a step is real where it is real in every masked input",
            masked_time_distributed: "TimeDistributed passes masks to its RNN, also from a wrapped Embedding",
            nested_sequential: "A nested Sequential whose calls count from 1, and bilinear upsampling from the corner",
            stateful_bidirectional: "Stateful Bidirectional LSTM of fixed batch and length; samples start from zero",
        },
    ),
    "keras 2.2.4 on theano": (
        "k224",
        {theano_front: "Theano flips Conv1D kernels, and outputs zeros at leading masked steps whatever the state"},
    ),
    "keras 2.2.5": ("k225", {masked_states: STATE_HIDDEN}),
    "keras 2.3.1": ("k23", {masked_bidirectional: "Masked Bidirectional layers repeat their output at masked steps"}),
    "tensorflow.keras 1.12.3": ("tf112", {masked_states: STATE_SHOWS}),
    "tensorflow.keras 1.13.2": (
        "tf113",
        {masked_bidirectional: "Masked Bidirectional layers give zeros at masked steps, even as their last output"},
    ),
    "tensorflow.keras 1.15.5": (
        "tf115",
        {
            masked_bidirectional: "Masked Bidirectional layers give zeros at masked steps, but only in sequences",
            masked_activations: "ReLU drops a mask, and Softmax passes one on without reading it",
            fixed_batch_time_distributed: "With a fixed batch, TimeDistributed neither hands on nor makes a mask",
            unlike_directions: UNLIKE,
            tensorflow_ops: "TensorFlowOpLayer before and after a GRU",
        },
    ),
    "tensorflow.keras 2.4.0": ("tf24", {masked_attention: "MultiHeadAttention neither reads nor passes on a mask"}),
    "tf_keras 2.22.0": ("tfk", {tensorflow_ops: "TFOpLambda and SlicingOpLambda before and after a GRU"}),
    "keras 3.3.3": ("k33", {masked_merges: "Add and Concatenate pass no mask on"}),
    "keras 3.10.0": (
        "k310",
        {masked_time_distributed: "TimeDistributed passes the mask of Masking to its RNN, but none of an Embedding"},
    ),
    "keras 3.15.0": (
        "k315",
        {
            masked_merges: "After Add and Concatenate, a step is real where it is real in any input",
            unlike_directions: UNLIKE,
        },
    ),
}

version = engine.__version__ if PACKAGE == "tensorflow.keras" else keras.__version__
prefix, models = CASES[f"{PACKAGE} {version}" + (" on theano" if engine.__name__ == "theano" else "")]
title = {"keras": "Keras", "tensorflow.keras": "tf.keras", "tf_keras": "tf-keras"}[PACKAGE]
recorder = Recorder(keras, f"{title} {keras.__version__}, {engine.__name__} {engine.__version__}")
for build, what in models.items():
    source = "model.keras" if version.startswith("3") else "model.h5"
    recorder.write(f"{prefix}_{build.__name__}", what, *build(), source=source)
