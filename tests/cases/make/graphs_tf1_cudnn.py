"""A cuDNN checkpoint, written without a GPU. Needs TensorFlow 1.15.5.

The cuDNN layer saves its weights under the variable names of the equivalent CPU cells. So those
cells can write the checkpoint and compute the outputs, and nothing here assumes a buffer layout.
"""

import tensorflow as tf
from graphs_common import draw_feeds, frames_and_lengths, start_case, write_case
from graphs_tf1_files import PRODUCER, Checkpoint, named, placeholder, randomize, run

LAYERS, UNITS, FEATURES = 2, 3, 4
OUTPUTS = ["y", "h"]
ORACLE = (
    "No GPU ran. The .meta file is the real cuDNN graph. A twin of CudnnCompatibleGRUCells wrote the checkpoint, "
    "under exactly the keys that the cuDNN graph restores, and computed the outputs on a CPU."
)


def with_cudnn(x, lengths):
    layer = tf.contrib.cudnn_rnn.CudnnGRU(LAYERS, UNITS, direction="bidirectional", name="gru")
    sequence, (h,) = layer(x, sequence_lengths=lengths, training=False)
    return sequence, h


def with_cells(x, lengths):
    forward, backward = ([tf.contrib.cudnn_rnn.CudnnCompatibleGRUCell(UNITS) for _ in range(LAYERS)] for _ in "fb")
    with tf.variable_scope("gru"):
        sequence, *states = tf.contrib.rnn.stack_bidirectional_dynamic_rnn(
            forward, backward, x, dtype=tf.float32, sequence_length=lengths, time_major=True
        )
    # cuDNN orders its states by layer, then by direction.
    return sequence, tf.stack([h for layer in zip(*states) for h in layer])


def cudnn_bigru_stack_lengths(recurrence):
    """Two bidirectional CudnnGRU layers with sequence_lengths, in a checkpoint with canonical keys only."""
    x, lengths = placeholder("x", None, None, FEATURES), placeholder("lengths", None, dtype=tf.int32)
    sequence, h = recurrence(tf.transpose(x, [1, 0, 2]), lengths)
    named(y=tf.transpose(sequence, [1, 0, 2]), h=h)


def main():
    model, source = cudnn_bigru_stack_lengths, Checkpoint.source
    rng = start_case(model.__name__)
    feeds = draw_feeds(rng, frames_and_lengths(FEATURES))

    with tf.Graph().as_default(), tf.Session() as session:
        model(with_cells)
        randomize(session, rng)
        tf.train.Saver(save_relative_paths=True).save(session, "./" + source, write_meta_graph=False)
        results = [run(session, feed, OUTPUTS) for feed in feeds]

    with tf.Graph().as_default():
        model(with_cudnn)
        (saveable,) = tf.get_collection(tf.GraphKeys.SAVEABLE_OBJECTS)
        assert {spec.name for spec in saveable.specs} == {key for key, _ in tf.train.list_variables("./" + source)}
        tf.train.Saver([saveable]).export_meta_graph(source + ".meta")

    write_case(model, PRODUCER, source, ["--outputs", ",".join(OUTPUTS)], feeds, results, ORACLE, nodes=LAYERS)


if __name__ == "__main__":
    main()
