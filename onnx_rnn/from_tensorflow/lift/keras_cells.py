"""Read a Keras layer's cells from its configuration and weights."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.graph.functions import current_value
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.recurrence import layouts
from onnx_rnn.recurrence.names import BY_NAME
from onnx_rnn.recurrence.value import RELU, SIGMOID, TANH, Activation, Cell, Gate, Kind

HARD_SIGMOID_SLOPE = {1: 0.2, 2: 0.2, 3: 1 / 6}
"""By generation of Keras."""
_CELL_CLASSES: dict[str, Kind] = {"LSTMCell": "LSTM", "GRUCell": "GRU", "SimpleRNNCell": "RNN"}
_COMPUTING_METHODS = (
    *("call", "__call__", "inner_loop", "get_initial_state", "_process_inputs", "_process_batch"),
    *("_compute_carry_and_output", "_compute_carry_and_output_fused"),
)


class NotLiftable(Exception):
    """Why a layer stays a loop."""


def read_cells(source: KerasModel, layer: Any) -> list[Cell]:
    """The layer's cells, bottom first. Raises NotLiftable if any of them has no ONNX node."""
    if "ConvLSTM" in "".join(base.__name__ for base in type(layer).__mro__):
        raise NotLiftable("ONNX has no convolutional LSTM")
    _require_stock(layer)
    stored = source.stored.get(id(layer))
    if source.is_cudnn(layer):
        kind: Kind = "LSTM" if len(layer.states) == 2 else "GRU"
        gates = _gates(kind, stored or _arrays(layer))
        return [Cell(kind, gates, (SIGMOID, TANH, TANH)[: len(layer.states) + 1], reset_after=kind == "GRU")]
    if (stack := source.stacked_cells(layer)) is not None:
        _require_stock(layer.cell)
    return [_read_cell(source, cell, stored) for cell in stack or [layer.cell]]


def _require_stock(layer: Any) -> None:
    if replaced := [name for name in _COMPUTING_METHODS if name in vars(layer)]:
        raise NotLiftable(f"{replaced[0]}() of {layer.name} was replaced")
    for base in type(layer).__mro__:
        is_stock = base.__module__.startswith(("keras.", "tf_keras.", "onnx_rnn.", "tensorflow.", "builtins"))
        if not is_stock and (changed := [name for name in _COMPUTING_METHODS if name in vars(base)]):
            raise NotLiftable(f"{base.__name__} has its own {changed[0]}()")


def _read_cell(source: KerasModel, cell: Any, stored: list[Array] | None) -> Cell:
    kind = next(
        (kind for name, kind in _CELL_CLASSES.items() if isinstance(cell, getattr(source.keras.layers, name))), None
    )
    if kind is None:
        raise NotLiftable(f"{type(cell).__name__} is a custom cell")
    _require_stock(cell)
    main = _activation(source, cell, cell.activation)
    activations = (main,) if kind == "RNN" else (_activation(source, cell, cell.recurrent_activation), main, main)
    gates = _gates(kind, stored or _arrays(cell))
    return Cell(kind, gates, activations[: 2 if kind == "GRU" else 3], reset_after=kind == "GRU" and cell.reset_after)


def _arrays(owner: Any) -> list[Array]:
    variables = (owner.kernel, owner.recurrent_kernel, owner.bias)
    return [current_value(variable) for variable in variables if variable is not None]


def _gates(kind: Kind, arrays: list[Array]) -> dict[str, Gate]:
    if len(arrays) > 3:
        return layouts.from_keras_1(kind, arrays)
    if len(arrays) == 3 and arrays[2].shape == (2 * arrays[0].shape[1],):  # only the bias shows cuDNN's layout
        return layouts.from_keras_cudnn(kind, *arrays)
    return layouts.from_keras(kind, *arrays)


def _activation(source: KerasModel, cell: Any, function: Any) -> Activation:
    activations, layers, generation = source.keras.activations, source.keras.layers, source.version.generation

    def as_computed(constant: Any) -> float:
        """A half-precision layer rounds its constants too."""
        return float(np.float16(constant) if cell.compute_dtype == "float16" else constant)

    if function is activations.hard_sigmoid:
        slope = HARD_SIGMOID_SLOPE[generation]
        return Activation("HardSigmoid", slope if generation == 3 else as_computed(slope), 0.5)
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
