"""Cases written by Keras 1.

Needs Python 3.7, keras==1.2.2 and "h5py<3". Run it once with tensorflow==1.15.5 and KERAS_BACKEND=tensorflow,
and once with theano==1.0.5 and KERAS_BACKEND=theano.
"""

import keras
from keras import layers
from keras.models import Model, Sequential
from keras_recorder import Recorder, padded_ids


def merge_modes():
    left, right = layers.Input((None, 3), name="left"), layers.Input((None, 3), name="right")
    gru = layers.GRU(4, consume_less="mem", name="shared")
    pair = [gru(left), gru(right)]
    modes = ("sum", "mul", "ave", "max", "concat", "dot", "cos")
    return Model([left, right], [layers.merge(pair, mode=mode, name=mode) for mode in modes])


def merged_branches():
    words = Sequential([layers.Embedding(9, 3, mask_zero=True, name="embedding"), layers.GRU(4, consume_less="gpu")])
    sensors = layers.Input((None, 2), name="sensors")
    signal = Model(sensors, layers.SimpleRNN(5, go_backwards=True)(sensors))
    return Sequential([layers.Merge([words, signal], mode="concat"), layers.Dense(2, name="y")])


def convolution_front():
    return Sequential(
        [
            layers.Convolution1D(5, 4, border_mode="same", input_shape=(None, 3)),
            layers.BatchNormalization(epsilon=0.01),
            layers.LeakyReLU(0.2),
            layers.MaxPooling1D(2),
            layers.Dropout(0.3),
            layers.LSTM(4, consume_less="gpu", dropout_W=0.2, return_sequences=True, name="y"),
        ]
    )


def masked_tagger():
    return Sequential(
        [
            layers.Embedding(9, 4, mask_zero=True, input_length=7, name="embedding"),
            layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
            layers.GRU(5, return_sequences=True, go_backwards=True, consume_less="gpu"),
            layers.TimeDistributedDense(2, name="y"),
        ]
    )


def nested():
    """A nested model stores its trainable weights first, so the frozen layer's come after the LSTM's."""
    frames = layers.TimeDistributed(layers.Convolution1D(2, 3), input_shape=(5, 4, 3))
    encoder = Sequential(
        [layers.Dense(3, trainable=False, input_shape=(5, 4)), layers.BatchNormalization(), layers.LSTM(2)]
    )
    decoder = Sequential([layers.RepeatVector(3, input_shape=(2,)), layers.SimpleRNN(4, return_sequences=True)])
    return Sequential([frames, layers.TimeDistributed(layers.Flatten()), encoder, decoder])


def theano_convolution_1d():
    return Sequential(
        [
            layers.Convolution1D(4, 4, border_mode="same", activation="tanh", input_shape=(None, 3)),
            layers.Convolution1D(2, 3, border_mode="same", subsample_length=2),
            layers.Convolution1D(3, 2, border_mode="full"),
            layers.GRU(5, return_sequences=True, name="y"),
        ]
    )


def theano_convolution_2d():
    keras.backend.set_image_dim_ordering("th")  # ZeroPadding2D does not save its own
    return Sequential(
        [
            layers.ZeroPadding2D((1, 0), input_shape=(2, 6, 7)),
            layers.Convolution2D(4, 3, 2, activation="tanh"),
            layers.MaxPooling2D((2, 1)),
            layers.Permute((3, 1, 2)),
            layers.Reshape((6, 12)),
            layers.LSTM(5, name="y"),
        ]
    )


assert keras.__version__ == "1.2.2"
backend = keras.backend.backend()
write = Recorder(keras, f"Keras 1.2.2, {backend} {__import__(backend).__version__}").write

if backend == "tensorflow":
    write("k1_merge_modes", "One GRU on two inputs, merged in every string mode", merge_modes(), 2)
    what = "A Sequential that starts by merging a Sequential and a functional branch"
    write("k1_merged_branches", what, merged_branches(), 2, [padded_ids])
    what = "Convolution1D, BatchNormalization and pooling before an LSTM with consume_less='gpu'"
    write("k1_convolution_front", what, convolution_front(), 1)
    what = "Masks of any shape through a Bidirectional LSTM, a go_backwards GRU and TimeDistributedDense"
    write("k1_masked_tagger", what, masked_tagger(), 2, [padded_ids])
    what = "JSON and weights: TimeDistributed Convolution1D, and nested Sequentials that have no stored names"
    write("k1_nested", what, nested(), 2, source="model.json")
else:
    what = "Theano's flipped kernels with even, strided and full padding, before a GRU"
    write("k1_theano_convolution_1d", what, theano_convolution_1d(), 1)
    what = "Theano's flipped kernels with channels first, before an LSTM"
    write("k1_theano_convolution_2d", what, theano_convolution_2d(), 1)
