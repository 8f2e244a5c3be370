"""Expand cuDNN ops into loops of standard ops, so that the original runs on a CPU.

This reads cuDNN's buffer without the help of `recurrence/`, so that a mistake there shows up in verification.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.constants import is_zeros
from onnx_rnn.from_tensorflow.graph.cudnn import CUDNN_OPS, Geometry, geometry, pack_buffers
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.inline import splice
from onnx_rnn.from_tensorflow.graph.taps import HIDDEN, REAL, CudnnTap, Tap


def expand_cudnn(graph: Graph, notes: Notes | None = None, taps: Sequence[Tap] = ()) -> bool:
    """Expand every cuDNN op, and add the marks for its taps. Returns whether there was any."""
    pack_buffers(graph)
    nodes = graph.with_op(*CUDNN_OPS)
    for node in nodes:
        sizes, is_lstm = geometry(graph, node), node.attrs["rnn_mode"] == "lstm"
        _note_assumptions(graph, node, sizes, Notes() if notes is None else notes)
        x, h, c, buffer, *lengths = node.inputs
        build = partial(_stack, sizes, node.attrs["rnn_mode"])
        y, last_h, last_c, real, *hidden = splice(
            graph, node.name, build, [x, h, c if is_lstm else h, buffer, *lengths], [3, 3, 3, None, *[1] * len(lengths)]
        )
        graph.redirect({node.output(0): y, node.output(1): last_h} | ({node.output(2): last_c} if is_lstm else {}))
        if any(graph.maker(tensor) is node for tensor in (*graph.consumers(), *graph.outputs.values()) if tensor):
            raise unsupported(graph, node, "is asked for an output that only training uses")
        node.become("NoOp", [])
        for tap in taps:
            if isinstance(tap, CudnnTap) and tap.node == node.name:
                graph.marks |= {HIDDEN + tap.name: hidden[tap.index], REAL + tap.name: real}
    graph.prune()
    return bool(nodes)


def _note_assumptions(graph: Graph, node: Node, sizes: Geometry, notes: Notes) -> None:
    notes.add(
        "assumption",
        "cuDNN ops follow cuDNN's documented equations and order of weights. They did not run on a GPU here.",
    )
    if node.attrs["dropout"] and node.attrs["is_training"] and sizes.layers > 1:
        notes.add(
            "warning",
            f"The dropout of {node.attrs['dropout']:.3g} between the layers of '{node.name}' is switched off.",
        )
    if sizes.projected:
        notes.add(
            "assumption",
            "In cuDNN's buffer, each projection follows its layer's other matrices. No GPU has confirmed that.",
        )
    uses_state = not is_zeros(graph, node.inputs[1]) or any(
        node.output(index) in (*graph.consumers(), *graph.outputs.values()) for index in (1, 2)
    )
    if not sizes.is_time_major and sizes.layers * sizes.directions > 1 and uses_state:
        notes.add(
            "assumption",
            f"The state of '{node.name}' is labelled [batch, layers, units], but is read and written in the order "
            "[layers, batch, units], as TensorFlow's source suggests. No GPU has confirmed that.",
        )


def _stack(
    sizes: Geometry, mode: str, x: tf.Tensor, h: tf.Tensor, c: tf.Tensor, buffer: tf.Tensor, lengths: tf.Tensor = None
) -> list[tf.Tensor]:
    """Run all layers. Returns y, the final h and c, the mask of real steps, and each direction's own outputs."""
    count, size = sizes.layers * sizes.directions, sizes.output_size
    x = x if sizes.is_time_major else tf.transpose(x, [1, 0, 2])
    h, c = tf.reshape(h, [count, -1, size]), tf.reshape(c, [count, -1, sizes.width if mode == "lstm" else size])
    lengths = tf.fill(tf.shape(x)[1:2], tf.shape(x)[0]) if lengths is None else lengths
    real = tf.transpose(tf.sequence_mask(lengths, tf.shape(x)[0]))
    matrices, biases = _split_buffer(sizes, buffer)
    runs, finals, outputs = [], [], []
    for index in range(count):
        is_backward = index % sizes.directions == 1
        turn = (
            partial(tf.reverse_sequence, seq_lengths=lengths, seq_axis=0, batch_axis=1) if is_backward else tf.identity
        )
        kernel, recurrent, projection = matrices[3 * index : 3 * index + 3]
        from_input = tf.matmul(turn(x), kernel, transpose_b=True) + biases[index, 0]
        step = partial(_step, mode, recurrent, biases[index, 1], projection if sizes.projected else None)
        states = tf.scan(step, (from_input, real), (h[index], c[index]))
        runs.append(tf.where(real[:, :, None], states[0], tf.zeros_like(states[0])))
        finals.append([state[-1] for state in states])
        outputs.append(turn(runs[-1]))
        if len(outputs) == sizes.directions:
            x, outputs = tf.concat(outputs, 2), []
    last = [tf.stack(states) for states in zip(*finals, strict=True)]
    if not sizes.is_time_major:
        x, last = tf.transpose(x, [1, 0, 2]), [tf.reshape(state, [-1, count, state.shape[-1]]) for state in last]
    return [x, *last, real, *runs]


def _split_buffer(sizes: Geometry, buffer: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
    """For each direction of each layer: its kernel, recurrent kernel and projection, and its two rows of biases."""
    count, rows, size = sizes.layers * sizes.directions, sizes.gates * sizes.width, sizes.output_size
    fan_ins = [sizes.input_size if index < sizes.directions else sizes.directions * size for index in range(count)]
    shapes = [
        shape for fan_in in fan_ins for shape in ([rows, fan_in], [rows, size], [sizes.projected or 0, sizes.width])
    ]
    *flat, biases = tf.split(tf.reshape(buffer, [-1]), [*(a * b for a, b in shapes), -1])
    matrices = [tf.reshape(part, shape) for part, shape in zip(flat, shapes, strict=True)]
    return matrices, tf.reshape(biases, [count, 2, rows])


def _step(
    mode: str,
    recurrent: tf.Tensor,
    bias: tf.Tensor,
    projection: tf.Tensor | None,
    state: Sequence[tf.Tensor],
    inputs: Sequence[tf.Tensor],
) -> tuple[tf.Tensor, tf.Tensor]:
    (h, c), (from_input, real) = state, inputs
    from_state, new_c = tf.matmul(h, recurrent, transpose_b=True) + bias, c
    if mode == "lstm":
        admit, forget, candidate, output = tf.split(from_input + from_state, 4, axis=1)
        new_c = tf.sigmoid(forget) * c + tf.sigmoid(admit) * tf.tanh(candidate)
        new_h = tf.sigmoid(output) * tf.tanh(new_c)
        new_h = new_h if projection is None else tf.matmul(new_h, projection, transpose_b=True)
    elif mode == "gru":
        (x_reset, x_update, x_new), (h_reset, h_update, h_new) = (
            tf.split(side, 3, axis=1) for side in (from_input, from_state)
        )
        update = tf.sigmoid(x_update + h_update)
        new_h = (1 - update) * tf.tanh(x_new + tf.sigmoid(x_reset + h_reset) * h_new) + update * h
    else:
        new_h = (tf.nn.relu if mode == "rnn_relu" else tf.tanh)(from_input + from_state)
    kept = (tf.where(real[:, None], new, old) for new, old in ((new_h, h), (new_c, c)))
    return tf.ensure_shape(next(kept), h.shape), tf.ensure_shape(next(kept), c.shape)
