"""Write the example models with the frameworks of their day. No GPU is needed.

Use Python 3.7 with tensorflow==1.15.5, "protobuf<3.21" and "h5py<3", and run:

    python make.py cudnn_lstm_classifier    # with keras==2.2.4
    python make.py keras1_gru               # with keras==1.2.2
    python make.py cudnn_checkpoint
"""

import os
import sys

import numpy as np
import tensorflow as tf

RNG = np.random.RandomState(2019)


def draw(*shape):
    """Weights that keep the gates away from saturation, and biases far enough from zero to matter."""
    scale = 0.3 if len(shape) == 1 else 1.2 / np.sqrt(shape[0])
    return RNG.normal(0, scale, shape).astype(np.float32)


def cpu_session():
    """A session that places only the ops a run needs, so the cuDNN ops can stay in the graph."""
    options = tf.GraphOptions(place_pruned_graph=True)
    return tf.Session(config=tf.ConfigProto(allow_soft_placement=True, graph_options=options))


def save_keras(model, path):
    embedding, *others = model.get_weights()
    model.set_weights([RNG.normal(size=embedding.shape)] + [draw(*weight.shape) for weight in others])
    model.save(path)


def cudnn_lstm_classifier():
    import keras
    from keras import layers

    assert keras.__version__ == "2.2.4"
    keras.backend.set_session(cpu_session())
    tokens = layers.Input((None,), dtype="int32", name="tokens")
    x = layers.Embedding(200, 12, name="embedding")(tokens)
    x = layers.Bidirectional(layers.CuDNNLSTM(16, return_sequences=True, name="lstm"), name="encoder")(x)
    x = layers.CuDNNGRU(10, name="summary")(x)
    label = layers.Dense(3, activation="softmax", name="label")(x)
    save_keras(keras.models.Model(tokens, label, name="classifier"), "cudnn_lstm_classifier.h5")


def keras1_gru():
    import keras
    from keras import layers

    assert keras.__version__ == "1.2.2"
    model = keras.models.Sequential()
    model.add(layers.Embedding(100, 8, mask_zero=True, name="embedding"))
    model.add(layers.GRU(12, consume_less="mem", name="gru"))
    model.add(layers.Dense(1, activation="sigmoid", name="score"))
    save_keras(model, "keras1_gru.h5")


def cudnn_checkpoint():
    depth, units, size = 2, 16, 8
    features = tf.placeholder(tf.float32, [None, None, size], name="features")
    lstm = tf.contrib.cudnn_rnn.CudnnLSTM(depth, units, name="lstm")
    sequence, _ = lstm(tf.transpose(features, [1, 0, 2]), training=False)
    head = tf.layers.Dense(4, name="head")
    tf.identity(head(sequence[-1]), name="logits")
    saver = tf.train.Saver(save_relative_paths=True)

    # cuDNN's buffer holds every matrix and then every bias; a layer has four of each on the input side,
    # then four on the recurrent side.
    fan_ins = [size] * 4 + [units] * (8 * depth - 4)
    parts = [draw(fan_in, units).T for fan_in in fan_ins] + [draw(units) for _ in fan_ins]
    # Saving splits the buffer with an op that exists only for GPUs. Feeding that op's outputs skips it.
    (split,) = [op for op in tf.get_default_graph().get_operations() if op.type == "CudnnRNNParamsToCanonical"]
    feed = dict(zip(split.outputs, parts))
    feed[saver.saver_def.filename_tensor_name] = "cudnn_checkpoint/model.ckpt"

    os.makedirs("cudnn_checkpoint", exist_ok=True)
    with cpu_session() as session:
        lstm.kernel.load(np.concatenate([part.ravel() for part in parts]), session)
        for variable in head.weights:
            variable.load(draw(*variable.shape.as_list()), session)
        session.run(saver.saver_def.save_tensor_name, feed)
    saver.export_meta_graph("cudnn_checkpoint/model.ckpt.meta")
    with open("cudnn_checkpoint/checkpoint", "w") as state:
        state.write(str(tf.train.generate_checkpoint_state_proto(".", "model.ckpt")))


if __name__ == "__main__":
    makers = {maker.__name__: maker for maker in (cudnn_lstm_classifier, keras1_gru, cudnn_checkpoint)}
    if len(sys.argv) != 2 or sys.argv[1] not in makers:
        sys.exit(__doc__)
    os.chdir(os.path.dirname(os.path.abspath(__file__)))
    makers[sys.argv[1]]()
