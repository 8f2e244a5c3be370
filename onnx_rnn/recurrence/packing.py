"""Write a layer's cells in another framework's layout, with the arguments that its class needs.

A cell that the layout cannot hold exactly is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.recurrence import layouts, names
from onnx_rnn.recurrence.value import DEFAULT_ACTIVATIONS, RELU, SIGMOID, TANH, Activation, Cell

TF1_PEEPHOLES = {"forget": "w_f_diag", "input": "w_i_diag", "output": "w_o_diag"}


@dataclass(frozen=True, eq=False)
class LayerWeights:
    """One layer's weights in some layout."""

    target: str
    """The class, or the ONNX op, that takes them."""
    arguments: dict[str, Any]
    """What its constructor needs to compute the same."""
    arrays: dict[str, Array]
    """In the order in which the target lists its weights."""
    remarks: list[str] = field(default_factory=list)


class _NotExact(Exception):
    """Why a layout cannot hold a cell."""


def pack(layout: str, cells: Sequence[Cell], *, reverse: bool = False, name: str = "The layer") -> LayerWeights:
    """Write one cell, which runs backwards if `reverse` is set, or a forward and a backward one that `can_share`."""
    check_layout(layout)
    try:
        return _WRITERS[layout](cells, reverse)
    except _NotExact as reason:
        raise RefusedError(
            f"{name} has no exact form in the {layout} layout: {reason}. Use the gates layout, which holds any cell."
        ) from None


def check_layout(layout: str) -> None:
    if layout not in _WRITERS:
        raise RefusedError(f"There is no layout '{layout}'. Choose one of {', '.join(_WRITERS)}.")


def can_share(forward: Cell, backward: Cell) -> bool:
    """Whether two directions fit in one bidirectional layer, which has one set of arguments for both."""
    return forward.settings == backward.settings and forget_bias(forward) == forget_bias(backward)


def forget_bias(cell: Cell) -> float:
    """The number that TensorFlow 1 adds to the forget gate at run time, kept as that gate's recurrent bias."""
    if cell.kind != "LSTM" or any(gate.recurrent_bias.any() for name, gate in cell.gates.items() if name != "forget"):
        return 0.0
    bias = cell.gates["forget"].recurrent_bias
    return float(bias[0]) if (bias == bias[0]).all() else 0.0


def _joined(cell: Cell, order: Sequence[str], part: str) -> Array:
    return np.concatenate([getattr(cell.gates[name], part) for name in order], axis=-1)


def _bias(cell: Cell, order: Sequence[str]) -> Array:
    return np.asarray(_joined(cell, order, "input_bias") + _joined(cell, order, "recurrent_bias"))


def _by_direction(cells: Sequence[Cell], reverse: bool, arrays: Callable[[Cell], dict[str, Array]]) -> dict[str, Array]:
    directions = ("backward",) if reverse else ("forward", "backward")
    return {
        f"{way}/{k}": array for way, cell in zip(directions, cells, strict=False) for k, array in arrays(cell).items()
    }


def _require(cell: Cell, framework: str, *, projection: bool = False, peepholes: bool = False) -> None:
    lacks = {
        "projection": cell.projection is not None and not projection,
        "peepholes": cell.has_peepholes and not peepholes,
        "clip of the cell state": cell.cell_clip is not None,
    }
    if missing := [feature for feature, is_missing in lacks.items() if is_missing]:
        raise _NotExact(f"{framework} has no {' and no '.join(missing)}")


def _require_fixed_cell(cell: Cell, framework: str) -> None:
    """Refuse a cell that differs from the one form of each kind that cuDNN and PyTorch compute."""
    if cell.kind == "GRU" and not cell.reset_after:
        raise _NotExact(f"this GRU resets before the recurrent product, and that of {framework} always resets after it")
    if cell.activations not in (DEFAULT_ACTIVATIONS[cell.kind], (RELU,)):
        raise _NotExact(f"{framework} cannot use the activations {', '.join(map(str, cell.activations))}")


def _named(activation: Activation) -> str:
    if name := names.name_of(activation):
        return name
    raise _NotExact(f"its activation {activation} is not one of that framework's")


def _main_activation(cell: Cell) -> str:
    if cell.kind == "LSTM" and cell.activations[1] != cell.activations[2]:
        raise _NotExact("the candidate and the cell state have different activations")
    return _named(cell.activations[-1])


def _gates(cells: Sequence[Cell], reverse: bool) -> LayerWeights:
    def arrays(cell: Cell) -> dict[str, Array]:
        parts = {f"{name}/{k}": v for name in layouts.KERAS[cell.kind] for k, v in vars(cell.gates[name]).items()}
        return {key: array for key, array in (parts | {"projection": cell.projection}).items() if array is not None}

    cell = cells[0]
    arguments: dict[str, object] = {
        "activations": [[v for v in vars(a).values() if v is not None] for a in cell.activations]
    }
    if cell.kind == "GRU":
        arguments["reset_after"] = cell.reset_after
    if cell.cell_clip is not None:
        arguments["cell_clip"] = cell.cell_clip
    return LayerWeights(cell.kind, arguments, _by_direction(cells, reverse, arrays))


def _onnx(cells: Sequence[Cell], reverse: bool) -> LayerWeights:
    cell = cells[0]
    _require(cell, "ONNX", peepholes=True)
    direction = "reverse" if reverse else "bidirectional" if len(cells) == 2 else "forward"
    arguments: dict[str, object] = {"hidden_size": cell.width, "direction": direction}
    if cell.kind == "GRU":
        arguments["linear_before_reset"] = int(cell.reset_after)
    if cell.activations != DEFAULT_ACTIVATIONS[cell.kind]:
        used = cell.activations * len(cells)
        lists = {
            "activations": [a.name for a in used],
            "activation_alpha": [a.alpha for a in used if a.alpha is not None],
            "activation_beta": [a.beta for a in used if a.beta is not None],
        }
        arguments |= {key: values for key, values in lists.items() if values}
    arrays = {key.upper(): array for key, array in vars(layouts.to_onnx(cells)).items() if array is not None}
    return LayerWeights(cell.kind, arguments, arrays)


def _keras_remarks(cells: Sequence[Cell]) -> list[str]:
    remarks = ["Wrap the layer in Bidirectional."] if len(cells) == 2 else []
    for generation, hard in names.HARD_SIGMOIDS.items():
        if any(names.is_same(activation, hard) for activation in cells[0].activations):
            remarks.append(
                f"hard_sigmoid must be that of Keras {generation}, with a slope of {hard.alpha:.4g}. In Keras "
                f"{5 - generation}, pass a function that computes clip({hard.alpha:.9g} * x + 0.5, 0, 1)."
            )
    return remarks


def _keras(cells: Sequence[Cell], reverse: bool) -> LayerWeights:
    cell, order = cells[0], layouts.KERAS[cells[0].kind]
    _require(cell, "Keras")

    def arrays(cell: Cell) -> dict[str, Array]:
        rows = [_joined(cell, order, "input_bias"), _joined(cell, order, "recurrent_bias")]
        return {
            "kernel": _joined(cell, order, "kernel"),
            "recurrent_kernel": _joined(cell, order, "recurrent"),
            "bias": np.stack(rows) if cell.reset_after else _bias(cell, order),
        }

    arguments: dict[str, object] = {"units": cell.width, "activation": _main_activation(cell)}
    if cell.kind != "RNN":
        arguments["recurrent_activation"] = _named(cell.activations[0])
    if cell.kind == "GRU":
        arguments["reset_after"] = cell.reset_after
    return LayerWeights(
        f"keras.layers.{'SimpleRNN' if cell.kind == 'RNN' else cell.kind}",
        arguments | ({"go_backwards": True} if reverse else {}),
        _by_direction(cells, reverse, arrays),
        _keras_remarks(cells),
    )


def _keras_cudnn(cells: Sequence[Cell], reverse: bool) -> LayerWeights:
    cell, order = cells[0], layouts.KERAS[cells[0].kind]
    _require(cell, "cuDNN")
    _require_fixed_cell(cell, "cuDNN")
    if cell.kind == "RNN":
        raise _NotExact("Keras has no cuDNN layer for a simple RNN")

    def arrays(cell: Cell) -> dict[str, Array]:
        def stored(part: str) -> Array:
            blocks = [getattr(cell.gates[name], part) for name in order]
            return np.concatenate([layouts.as_cudnn_stores(block) for block in blocks], axis=1)

        bias = np.concatenate([_joined(cell, order, "input_bias"), _joined(cell, order, "recurrent_bias")])
        return {"kernel": stored("kernel"), "recurrent_kernel": stored("recurrent"), "bias": bias}

    return LayerWeights(
        f"tf.compat.v1.keras.layers.CuDNN{cell.kind}",
        {"units": cell.width} | ({"go_backwards": True} if reverse else {}),
        _by_direction(cells, reverse, arrays),
        _keras_remarks(cells),
    )


def _reversal_remarks(reverse: bool) -> list[str]:
    return ["The layer runs backwards: reverse its input and its output in time."] if reverse else []


def _pytorch(cells: Sequence[Cell], reverse: bool) -> LayerWeights:
    cell, order = cells[0], layouts.PYTORCH[cells[0].kind]
    _require(cell, "PyTorch", projection=True)
    _require_fixed_cell(cell, "PyTorch")
    arguments: dict[str, object] = {"input_size": cell.input_size, "hidden_size": cell.width}
    arguments["bidirectional"] = len(cells) == 2
    if cell.kind == "RNN":
        arguments["nonlinearity"] = _named(cell.activations[0])
    if cell.projection is not None:
        if cell.state_sizes[0] >= cell.width:
            raise _NotExact("PyTorch only projects to fewer units than the cell has")
        arguments["proj_size"] = cell.state_sizes[0]
    parts = {"weight_ih": "kernel", "weight_hh": "recurrent", "bias_ih": "input_bias", "bias_hh": "recurrent_bias"}
    arrays: dict[str, Array] = {}
    for suffix, one in zip(("l0", "l0_reverse"), cells, strict=False):
        arrays |= {f"{key}_{suffix}": _joined(one, order, part).T.copy() for key, part in parts.items()}
        if one.projection is not None:
            arrays[f"weight_hr_{suffix}"] = one.projection.T.copy()
    return LayerWeights(f"torch.nn.{cell.kind}", arguments, arrays, _reversal_remarks(reverse))


def _cudnn(cells: Sequence[Cell], reverse: bool) -> LayerWeights:
    cell, order = cells[0], layouts.CUDNN[cells[0].kind]
    if cell.projection is not None:
        raise _NotExact("the place of a projection in cuDNN's buffer has not been confirmed on a GPU")
    _require(cell, "cuDNN")
    _require_fixed_cell(cell, "cuDNN")
    pieces = [
        _joined(one, order, part).T.ravel()
        for parts in (("kernel", "recurrent"), ("input_bias", "recurrent_bias"))
        for one in cells
        for part in parts
    ]
    target = {TANH: "RNNTanh", RELU: "RNNRelu"}.get(cell.activations[0], cell.kind)
    direction = "bidirectional" if len(cells) == 2 else "unidirectional"
    return LayerWeights(
        f"tf.contrib.cudnn_rnn.Cudnn{target}",
        {"num_layers": 1, "num_units": cell.width, "direction": direction},
        {"opaque_kernel": np.concatenate(pieces)},
        _reversal_remarks(reverse),
    )


def _tf1_arrays(cell: Cell) -> dict[str, Array]:
    def linear(scope: str, order: Sequence[str]) -> dict[str, Array]:
        kernel = np.concatenate([_joined(cell, order, "kernel"), _joined(cell, order, "recurrent")])
        bias = _joined(cell, order, "input_bias") if forget_bias(cell) else _bias(cell, order)
        return {f"{scope}kernel": kernel, f"{scope}bias": bias}

    order = layouts.TF1[cell.kind]
    if cell.kind == "GRU" and cell.reset_after:
        candidate = cell.gates["candidate"]
        return linear("gates/", order[:2]) | {
            "candidate/input_projection/kernel": candidate.kernel,
            "candidate/hidden_projection/kernel": candidate.recurrent,
            "candidate/input_projection/bias": candidate.input_bias,
            "candidate/hidden_projection/bias": candidate.recurrent_bias,
        }
    if cell.kind == "GRU":
        return linear("gates/", order[:2]) | linear("candidate/", order[2:])
    arrays = linear("", order)
    for name, key in TF1_PEEPHOLES.items() if cell.has_peepholes else ():
        gate = cell.gates[name]
        arrays[key] = np.zeros_like(gate.input_bias) if gate.peephole is None else gate.peephole
    return arrays | ({} if cell.projection is None else {"projection/kernel": cell.projection})


def _tf1(cells: Sequence[Cell], reverse: bool) -> LayerWeights:
    cell = cells[0]
    if cell.kind != "RNN" and cell.activations[0] != SIGMOID:
        raise _NotExact(f"its gates use {cell.activations[0]}, and those of TensorFlow 1's cells are always sigmoids")
    if cell.activations[-1].name == "HardSigmoid":
        raise _NotExact("TensorFlow 1's cells have no hard sigmoid of their own")
    arguments: dict[str, object] = {"num_units": cell.width, "activation": _main_activation(cell)}
    target = f"tf.compat.v1.nn.rnn_cell.{'BasicRNN' if cell.kind == 'RNN' else cell.kind}Cell"
    if cell.kind == "LSTM":
        arguments |= {
            "forget_bias": forget_bias(cell),
            "use_peepholes": cell.has_peepholes,
            "num_proj": None if cell.projection is None else cell.state_sizes[0],
            "cell_clip": cell.cell_clip,
        }
    elif cell.reset_after:
        if arguments.pop("activation") != "tanh":
            raise _NotExact("the only GRU of TensorFlow 1 that resets after the product uses tanh")
        target = "tf.contrib.cudnn_rnn.CudnnCompatibleGRUCell"
    remarks = ["Make one cell for each direction."] if len(cells) == 2 else _reversal_remarks(reverse)
    return LayerWeights(target, arguments, _by_direction(cells, reverse, _tf1_arrays), remarks)


_WRITERS: Mapping[str, Callable[[Sequence[Cell], bool], LayerWeights]] = {
    "gates": _gates,
    "onnx": _onnx,
    "keras": _keras,
    "keras-cudnn": _keras_cudnn,
    "pytorch": _pytorch,
    "cudnn": _cudnn,
    "tf1": _tf1,
}
LAYOUTS = tuple(_WRITERS)
