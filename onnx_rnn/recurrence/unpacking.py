"""Read one direction of a layer from named arrays, in any framework's layout.

Each reader's keyword parameters are the arguments of that framework's own class.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.recurrence import layouts, names
from onnx_rnn.recurrence.onnx_activations import read_activations
from onnx_rnn.recurrence.packing import TF1_PEEPHOLES
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, Activation, Cell, Gate, Kind, activations_for

Arrays = Mapping[str, Array]


def checked(cell: Cell) -> Cell:
    """Return the cell, or raise ValueError if the shapes of its arrays do not fit together."""
    if any(a is not None and a.ndim != 2 for a in (cell.gates["candidate"].kernel, cell.projection)):
        raise ValueError("a kernel is not a matrix")
    width, hidden = cell.width, cell.state_sizes[0]
    wanted = {"kernel": (cell.input_size, width), "recurrent": (hidden, width)}
    for name, gate in cell.gates.items():
        for part, array in vars(gate).items():
            if array is not None and (array.shape != (shape := wanted.get(part, (width,))) or not array.size):
                raise ValueError(f"the {name} gate's {part} comes out as {array.shape}, where {shape} is needed")
    if cell.projection is not None and len(cell.projection) != width:
        raise ValueError(f"the projection has the shape {cell.projection.shape}, for a cell of {width} units")
    return cell


def _activations(kind: Kind, main: str, gates: str = "sigmoid", keras: int | None = None) -> tuple[Activation, ...]:
    def named(name: str) -> Activation:
        if name == "hard_sigmoid":
            if keras not in names.HARD_SIGMOIDS:
                raise ValueError("hard_sigmoid differs between Keras 2 and 3, so add keras=2 or keras=3")
            return names.HARD_SIGMOIDS[keras]
        if name not in names.BY_NAME:
            raise ValueError(f"the activation {name!r} is none of hard_sigmoid, {', '.join(names.BY_NAME)}")
        return names.BY_NAME[name]

    return activations_for(kind, named(main if kind == "RNN" else gates), named(main))


def from_gates(
    kind: Kind,
    arrays: Arrays,
    *,
    activations: Sequence[Sequence[Any]] = (),
    reset_after: bool | None = None,
    cell_clip: float | None = None,
) -> Cell:
    if kind == "GRU" and reset_after is None:
        raise ValueError("a GRU needs reset_after=True or reset_after=False")
    parts = ("kernel", "recurrent", "input_bias", "recurrent_bias")
    gates = {
        name: Gate(*(arrays[f"{name}/{part}"] for part in parts), peephole=arrays.get(f"{name}/peephole"))  # type: ignore[misc]
        for name in layouts.KERAS[kind]
    }
    used = tuple(Activation(*activation) for activation in activations) or DEFAULT_ACTIVATIONS[kind]
    return Cell(kind, gates, used, bool(reset_after), arrays.get("projection"), cell_clip)


def from_keras(
    kind: Kind,
    arrays: Arrays,
    *,
    activation: str = "tanh",
    recurrent_activation: str = "sigmoid",
    reset_after: bool | None = None,
    keras: int | None = None,
) -> Cell:
    bias = arrays.get("bias")
    if bias is not None and layouts.keras_layout([arrays["kernel"], arrays["recurrent_kernel"], bias]) != "keras":
        raise ValueError("the bias is twice the usual length, so this is a cuDNN layer and its layout is keras-cudnn")
    has_two_rows = bias is not None and bias.ndim == 2
    if kind == "GRU" and bias is None and reset_after is None:
        raise ValueError("a GRU with no bias needs reset_after=True or reset_after=False")
    if (has_two_rows and kind != "GRU") or (bias is not None and reset_after not in (None, has_two_rows)):
        raise ValueError("the bias has two rows exactly when the layer is a GRU with reset_after=True")
    gates = layouts.from_keras(kind, arrays["kernel"], arrays["recurrent_kernel"], bias)
    used = _activations(kind, activation, recurrent_activation, keras)
    return Cell(kind, gates, used, kind == "GRU" and bool(reset_after or has_two_rows))


def from_keras_cudnn(kind: Kind, arrays: Arrays) -> Cell:
    gates = layouts.from_keras_cudnn(kind, arrays["kernel"], arrays["recurrent_kernel"], arrays["bias"])
    return Cell(kind, gates, DEFAULT_ACTIVATIONS[kind], kind == "GRU")


def from_pytorch(kind: Kind, arrays: Arrays, *, nonlinearity: str = "tanh") -> Cell:
    kernels = arrays["weight_ih_l0"].T, arrays["weight_hh_l0"].T
    gates = layouts.split_gates(layouts.PYTORCH[kind], *kernels, arrays.get("bias_ih_l0"), arrays.get("bias_hh_l0"))
    projection = arrays["weight_hr_l0"].T if "weight_hr_l0" in arrays else None
    return Cell(kind, gates, _activations(kind, nonlinearity), kind == "GRU", projection)


def from_cudnn(kind: Kind, arrays: Arrays, *, num_units: int, nonlinearity: str = "tanh") -> Cell:
    buffer, order = arrays["opaque_kernel"], layouts.CUDNN[kind]
    rows = len(order) * num_units
    if buffer.ndim != 1 or buffer.size % rows:
        raise ValueError(f"a buffer of shape {buffer.shape} is not that of one layer of {num_units} units")
    kernel, recurrent, *biases = np.split(buffer, [-rows * (num_units + 2), -2 * rows, -rows])
    gates = layouts.split_gates(order, kernel.reshape(rows, -1).T, recurrent.reshape(rows, -1).T, *biases)
    return Cell(kind, gates, _activations(kind, nonlinearity), kind == "GRU")


def from_tf1(
    kind: Kind, arrays: Arrays, *, activation: str = "tanh", forget_bias: float = 1.0, cell_clip: float | None = None
) -> Cell:
    projection, order = arrays.get("projection/kernel"), layouts.TF1[kind]
    if not math.isfinite(forget_bias):
        raise ValueError("the forget bias is not a finite number")

    def linear(scope: str, gates: Sequence[str]) -> dict[str, Gate]:
        kernel = arrays[f"{scope}kernel"]
        hidden = kernel.shape[-1] // len(gates) if projection is None else projection.shape[-1]
        return layouts.split_gates(gates, kernel[:-hidden], kernel[-hidden:], arrays[f"{scope}bias"])

    used = _activations(kind, activation)
    if kind == "GRU" and "candidate/kernel" in arrays:
        return Cell(kind, linear("gates/", order[:2]) | linear("candidate/", order[2:]), used)
    if kind == "GRU":
        parts = [arrays[f"candidate/{s}_projection/{k}"] for k in ("kernel", "bias") for s in ("input", "hidden")]
        return Cell(kind, linear("gates/", order[:2]) | {"candidate": Gate(*parts)}, used, reset_after=True)
    gates = linear("", order)
    if kind == "RNN":
        return Cell(kind, gates, used)
    gates["forget"] = replace(gates["forget"], recurrent_bias=np.full_like(gates["forget"].input_bias, forget_bias))
    if any(key in arrays for key in TF1_PEEPHOLES.values()):
        gates |= {name: replace(gates[name], peephole=arrays[key]) for name, key in TF1_PEEPHOLES.items()}
    return Cell(kind, gates, used, False, projection, cell_clip)


def onnx_cells(
    kind: Kind,
    arrays: Arrays,
    *,
    linear_before_reset: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> list[Cell]:
    """The cell of each direction of an ONNX node."""
    used, cells = read_activations(kind, len(arrays["W"]), activations, activation_alpha, activation_beta), []
    for way, (w, r) in enumerate(zip(arrays["W"], arrays["R"], strict=True)):
        biases = np.split(arrays["B"][way], 2) if "B" in arrays else ()
        gates = layouts.split_gates(layouts.ONNX[kind], w.T, r.T, *biases)
        if "P" in arrays and arrays["P"][way].any():
            peepholes = zip(layouts.ONNX_PEEPHOLES, np.split(arrays["P"][way], 3), strict=True)
            gates |= {name: replace(gates[name], peephole=peephole) for name, peephole in peepholes}
        cells.append(Cell(kind, gates, used[way], kind == "GRU" and bool(linear_before_reset)))
    return cells


def from_onnx(kind: Kind, arrays: Arrays, **attributes: Any) -> Cell:
    if arrays["W"].ndim != 3 or len(arrays["W"]) != 1:
        raise ValueError("W must have the shape [1, gates * units, inputs], so slice one direction out of each array")
    return onnx_cells(kind, arrays, **attributes)[0]


READERS: Mapping[str, Callable[..., Cell]] = {
    "gates": from_gates,
    "onnx": from_onnx,
    "keras": from_keras,
    "keras-cudnn": from_keras_cudnn,
    "pytorch": from_pytorch,
    "cudnn": from_cudnn,
    "tf1": from_tf1,
}
