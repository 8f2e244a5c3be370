"""Write one direction of a fused op as TensorFlow's own fused LSTM where that can compute it, and else as a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from onnx_rnn.from_tflite.file.fused import FusedLayer
from onnx_rnn.from_tflite.translation.ops import RULES, activated, swapped

_NORM_EPSILON = 1e-8
_Step = Callable[..., list[tf.Tensor]]
"""From an input and the states, the next states. The first of them is the output."""


@dataclass(frozen=True)
class _Gate:
    kernel: tf.Tensor
    recurrent: tf.Tensor
    peephole: tf.Tensor | None
    bias: tf.Tensor
    norm: tf.Tensor | None

    def negated(self) -> _Gate:
        """The gate whose sigmoid is 1 minus this one's."""
        peephole = None if self.peephole is None else -self.peephole
        return _Gate(-self.kernel, -self.recurrent, peephole, -self.bias, self.norm)

    def before_activation(self, x: tf.Tensor, h: tf.Tensor, c: tf.Tensor | None = None) -> tf.Tensor:
        total = tf.matmul(x, self.kernel, transpose_b=True) + tf.matmul(h, self.recurrent, transpose_b=True)
        if self.peephole is not None:
            total += self.peephole * c
        if self.norm is not None:
            mean, variance = tf.nn.moments(total, [1], keepdims=True)
            total = (total - mean) * tf.math.rsqrt(variance + _NORM_EPSILON) * self.norm
        return total + self.bias


def run_layer(layer: FusedLayer, x: tf.Tensor, weights: Sequence[Any], states: Sequence[Any]) -> tf.Tensor:
    """The output of every step. A weight is None if the op lacks it, and a state is None if it starts at zeros."""
    options = layer.op.builtinOptions
    x = x if options.timeMajor else swapped(x)
    x = tf.reverse(x, [0]) if layer.is_backward else x
    is_lstm = layer.kind.endswith("LSTM")
    width, output_size = weights[5 if is_lstm else 1].shape
    states = [
        tf.fill([tf.raw_ops.Shape(input=x)[1], size], 0.0) if state is None else state
        for state, size in zip(states, (output_size, width), strict=False)
    ]
    if is_lstm:
        y = _lstm(options, x, [*weights, *[None] * 4], states)
    else:
        gate = _Gate(weights[0], weights[1], None, weights[2], None)
        y = _loop(lambda x, h: [activated(options, gate.before_activation(x, h))], x, states)
    y = tf.reverse(y, [0]) if layer.is_backward else y
    return y if options.timeMajor else tf.transpose(y, [1, 0, 2])


def _lstm(options: Any, x: tf.Tensor, weights: Sequence[Any], states: list[tf.Tensor]) -> tf.Tensor:
    peepholes, (projection, projection_bias) = [*weights[8:10], None, weights[10]], weights[15:17]
    gates = list(map(_Gate, weights[0:4], weights[4:8], peepholes, weights[11:15], weights[17:21]))
    if weights[0] is None:  # the input gate is coupled to the forget gate
        gates[0] = gates[1].negated()
    admit, forget, candidate, output = gates
    is_standard = projection is None and forget.norm is None
    if is_standard and options.fusedActivationFunction == schema.ActivationFunctionType.TANH:
        return _block_lstm(gates, options.cellClip, x, *states)

    def step(x: tf.Tensor, h: tf.Tensor, c: tf.Tensor) -> list[tf.Tensor]:
        added = tf.sigmoid(admit.before_activation(x, h, c)) * activated(options, candidate.before_activation(x, h))
        c = _clipped(tf.sigmoid(forget.before_activation(x, h, c)) * c + added, options.cellClip)
        h = tf.sigmoid(output.before_activation(x, h, c)) * activated(options, c)
        if projection is not None:
            h = RULES["FULLY_CONNECTED"](schema.FullyConnectedOptionsT(), h, projection, projection_bias)
            h = _clipped(h, options.projClip)
        return [h, c]

    return _loop(step, x, states)


def _clipped(x: tf.Tensor, limit: float) -> tf.Tensor:
    return tf.clip_by_value(x, -limit, limit) if limit > 0 else x


def _block_lstm(gates: list[_Gate], clip: float, x: tf.Tensor, h: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
    """This op is lifted with its clip, which no loop is."""
    peepholes = [tf.zeros(gate.bias.shape) if gate.peephole is None else gate.peephole for gate in gates]
    return tf.raw_ops.BlockLSTMV2(
        seq_len_max=tf.cast(tf.raw_ops.Shape(input=x)[0], tf.int64),
        x=x,
        cs_prev=c,
        h_prev=h,
        w=tf.transpose(tf.concat([tf.concat([gate.kernel, gate.recurrent], 1) for gate in gates], 0)),
        wci=peepholes[0],
        wcf=peepholes[1],
        wco=peepholes[3],
        b=tf.concat([gate.bias for gate in gates], 0),
        cell_clip=clip if clip > 0 else -1.0,
        use_peephole=gates[1].peephole is not None,
    ).h


def _loop(step: _Step, x: tf.Tensor, states: list[tf.Tensor]) -> tf.Tensor:
    def body(time: tf.Tensor, outputs: tf.TensorArray, *before: tf.Tensor) -> list[Any]:
        after = step(tf.gather(x, time), *before)
        return [time + 1, outputs.write(time, after[0]), *after]

    steps = tf.raw_ops.Shape(input=x)[0]
    outputs = tf.TensorArray(tf.float32, steps, element_shape=[None, states[0].shape[1]])
    return tf.while_loop(lambda time, *_: time < steps, body, [0, outputs, *states])[1].stack()
