"""Greedy CTC decoding. tf2onnx ignores which class is the blank, and fails if nothing is decoded."""

from __future__ import annotations

import tensorflow as tf

from onnx_rnn.from_tensorflow.to_onnx.rules.rule import Rule, size_of


def _decode(logits: tf.Tensor, lengths: tf.Tensor, *, merge_repeated: bool, blank_index: int) -> list[tf.Tensor]:
    """From [time, batch, classes] to the labels, as the three parts of a sparse tensor, and each row's score."""
    blank = tf.cast(blank_index + size_of(logits, 2) if blank_index < 0 else blank_index, tf.int64)
    best = tf.transpose(tf.argmax(logits, 2))
    is_real = tf.range(size_of(logits, 0)) < lengths[:, None]
    is_kept = is_real & tf.not_equal(best, blank)
    if merge_repeated:
        is_kept &= tf.not_equal(best, tf.pad(best, [[0, 0], [1, 0]], constant_values=-1)[:, :-1])
    kept, counts = tf.where(is_kept), tf.cumsum(tf.cast(is_kept, tf.int64), 1)
    places = tf.gather_nd(counts, kept)
    longest = tf.reduce_max(tf.concat([places, [0]], 0))
    scores = tf.where(is_real, tf.transpose(tf.reduce_max(logits, 2)), 0)
    return [
        tf.stack([kept[:, 0], places - 1], 1),
        tf.gather_nd(best, kept),
        tf.stack([tf.cast(size_of(logits, 1), tf.int64), longest]),
        -tf.reduce_sum(scores, 1, keepdims=True),
    ]


RULES = {"CTCGreedyDecoder": Rule(_decode)}
