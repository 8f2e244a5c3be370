"""Read a Keras layer's cells from its configuration and weights."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.graph.functions import current_value
from onnx_rnn.from_tensorflow.keras.internals import Layer
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.recurrence import layouts
from onnx_rnn.recurrence.names import BY_NAME, HARD_SIGMOIDS
from onnx_rnn.recurrence.value import (
    DEFAULT_ACTIVATIONS,
    RELU,
    Activation,
    Cell,
    Gate,
    Kind,
    activations_for,
)

_CELL_CLASSES: dict[str, Kind] = {"LSTMCell": "LSTM", "GRUCell": "GRU", "SimpleRNNCell": "RNN"}
_COMPUTING_METHODS = (
    *("call", "__call__", "inner_loop", "get_initial_state", "_process_inputs", "_process_batch"),
    *("_compute_carry_and_output", "_compute_carry_and_output_fused"),
)


class NotLiftable(Exception):
    """Raised with the reason why a layer is exported as a `Loop`, and not as a recurrent node."""


def read_cells(source: KerasModel, layer: Layer) -> list[Cell]:
    """The layer's cells, bottom first. Raises NotLiftable if any of them has no ONNX node."""
    if "ConvLSTM" in "".join(base.__name__ for base in type(layer).__mro__):
        raise NotLiftable("ONNX has no convolutional LSTM")
    _require_stock(layer)
    stored = source.stored.get(id(layer))
    if source.is_cudnn(layer):
        kind: Kind = "LSTM" if len(layer.states) == 2 else "GRU"
        gates = _gates(kind, stored or _arrays(layer))
        return [Cell(kind, gates, DEFAULT_ACTIVATIONS[kind], reset_after=kind == "GRU")]
    if (stack := source.stacked_cells(layer)) is not None:
        _require_stock(layer.cell)
    return [_read_cell(source, cell, stored) for cell in stack or [layer.cell]]


def _require_stock(layer: Layer) -> None:
    """Raise NotLiftable if user code has replaced one of the methods by which the layer computes."""
    if replaced := [name for name in _COMPUTING_METHODS if name in vars(layer)]:
        raise NotLiftable(f"{replaced[0]}() of {layer.name} was replaced")
    for base in type(layer).__mro__:
        is_stock = base.__module__.startswith(("keras.", "tf_keras.", "onnx_rnn.", "tensorflow.", "builtins"))
        if not is_stock and (changed := [name for name in _COMPUTING_METHODS if name in vars(base)]):
            raise NotLiftable(f"{base.__name__} has its own {changed[0]}()")


def _read_cell(source: KerasModel, cell: Layer, stored: list[Array] | None) -> Cell:
    kind = next(
        (kind for name, kind in _CELL_CLASSES.items() if isinstance(cell, getattr(source.keras.layers, name))), None
    )
    if kind is None:
        raise NotLiftable(f"{type(cell).__name__} is a custom cell")
    _require_stock(cell)
    main = _activation(source, cell, cell.activation)
    of_gates = main if kind == "RNN" else _activation(source, cell, cell.recurrent_activation)
    gates = _gates(kind, stored or _arrays(cell))
    return Cell(kind, gates, activations_for(kind, of_gates, main), reset_after=kind == "GRU" and cell.reset_after)


def _arrays(owner: Layer) -> list[Array]:
    variables = (owner.kernel, owner.recurrent_kernel, owner.bias)
    return [current_value(variable) for variable in variables if variable is not None]


def _gates(kind: Kind, arrays: list[Array]) -> dict[str, Gate]:
    layout = layouts.keras_layout(arrays)
    if layout == "keras 1":
        return layouts.from_keras_1(kind, arrays)
    return layouts.from_keras_cudnn(kind, *arrays) if layout == "keras-cudnn" else layouts.from_keras(kind, *arrays)


def _activation(source: KerasModel, cell: Layer, function: Any) -> Activation:
    activations, layers, generation = source.keras.activations, source.keras.layers, source.version.generation

    if function is activations.hard_sigmoid:
        hard = HARD_SIGMOIDS[max(generation, 2)]
        rounds_slope = generation < 3 and cell.compute_dtype == "float16"  # Keras 3 divides by 6, which is exact
        return replace(hard, alpha=float(np.float16(hard.alpha))) if rounds_slope else hard
    for name, activation in BY_NAME.items():
        if any(function is getattr(module, name, None) for module in (activations, tf.nn)):
            return activation
    if type(function) is layers.LeakyReLU:
        return Activation("LeakyRelu", float(function.negative_slope if generation == 3 else function.alpha))
    if type(function) is layers.ELU:
        return Activation("Elu", float(function.alpha))
    if type(function) is getattr(layers, "ThresholdedReLU", None):
        return Activation("ThresholdedRelu", float(function.theta))
    if type(function) is layers.ReLU and function.max_value is None and not function.threshold:
        return Activation("LeakyRelu", float(function.negative_slope)) if function.negative_slope else RELU
    name = getattr(function, "__name__", type(function).__name__)
    raise NotLiftable(f"ONNX's recurrent nodes have no activation {name}")
