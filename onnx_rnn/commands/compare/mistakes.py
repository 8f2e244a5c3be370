"""Tell whether two cells compute the same and, if not, which well-known mistakes would turn one into the other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.options import Tolerance
from onnx_rnn.recurrence import layouts, names
from onnx_rnn.recurrence.evaluate import step
from onnx_rnn.recurrence.value import Cell, Gate

_ROWS = 96


@dataclass(frozen=True)
class Mistake:
    name: str
    """A fixed identifier for programs to test, such as "gates-permuted"."""
    explanation: str


def have_same_sizes(a: Cell, b: Cell) -> bool:
    return (a.kind, a.input_size, a.state_sizes) == (b.kind, b.input_size, b.state_sizes)


def compute_the_same(a: Cell, b: Cell, tolerance: Tolerance) -> bool:
    """Whether both give the same state after one step from random values. In one step, rounding stays small."""
    random = np.random.default_rng(0)
    scales = np.resize([0.1, 1.0, 3.0], (_ROWS, 1))
    x, *state = (random.standard_normal((_ROWS, size)) * scales for size in (a.input_size, *a.state_sizes))
    if a.kind == "LSTM":  # far enough out to meet a clip
        state[1][-_ROWS // 8 :] *= 4 * max(a.cell_clip or 0, b.cell_clip or 0) or 1
    first, second = (np.concatenate(step(cell, x, state), axis=1) for cell in (a, b))
    return np.allclose(second, first, tolerance.rtol, tolerance.atol)


def find_mistakes(a: Cell, b: Cell) -> list[Mistake]:
    """The mistakes that explain how the cells differ, without saying which cell is right.

    The list is empty unless both hold the same kernels, perhaps transposed or in another order of gates.
    """
    for mistake, facing in _arrangements(a, b):
        if all(_close(getattr(facing[k], part), getattr(b.gates[k], part)) for k in facing for part in _MATRICES):
            found = [mistake, _bias_mistake(a, facing, b), *_setting_mistakes(a, b)]
            return [item for item in found if item]
    return []


_MATRICES = ("kernel", "recurrent")


def _close(one: Array, other: Array | float) -> bool:
    return bool(np.allclose(one, other, rtol=1e-3, atol=1e-5))  # wide enough for a trip through float16


def _arrangements(a: Cell, b: Cell) -> Iterator[tuple[Mistake | None, dict[str, Gate]]]:
    """Each way in which A's gates may have been copied to B's, with the mistake that this would be."""
    order = list(a.gates)
    yield None, dict(a.gates)
    untransposed = Mistake(
        "cudnn-kernels-not-transposed",
        "cuDNN kernels not transposed: one side reads the other's kernels as they are stored. CuDNNLSTM and CuDNNGRU "
        "have the shapes of the standard layers and other contents. `onnx-rnn rewrite` converts them.",
    )
    for turn in (layouts.as_cudnn_reads, layouts.as_cudnn_stores):
        for parts in (_MATRICES, _MATRICES[:1], _MATRICES[1:]):
            yield untransposed, {k: replace(g, **{p: turn(getattr(g, p)) for p in parts}) for k, g in a.gates.items()}
    for targets in list(permutations(order))[1:]:
        moves = ", ".join(f"A's {old} is B's {new}" for old, new in zip(order, targets, strict=True) if old != new)
        permuted = Mistake("gates-permuted", f"Gates permuted: {moves}. `onnx-rnn weights --layout` reorders them.")
        yield permuted, {new: a.gates[old] for old, new in zip(order, targets, strict=True)}


def _total_bias(gate: Gate) -> Array:
    return np.asarray(gate.input_bias.astype(np.float64) + gate.recurrent_bias)


def _bias_mistake(a: Cell, facing: Mapping[str, Gate], b: Cell) -> Mistake | None:
    """`facing` holds A's gates, under the names of the gates of B that have the same kernels."""
    totals = {name: (_total_bias(b.gates[name]), _total_bias(gate)) for name, gate in facing.items()}
    gaps = {name: of_b - of_a for name, (of_b, of_a) in totals.items() if not _close(of_b, of_a)}
    if gaps:
        differ = Mistake("biases-differ", f"The kernels are the same, and the biases differ in: {', '.join(gaps)}.")
        return _lost_forget_bias(a, facing, gaps) or _lost_half_of_bias(facing, b.gates) or differ
    if a.reset_after and b.reset_after and not _close(*(g["candidate"].input_bias for g in (facing, b.gates))):
        return Mistake(
            "candidate-biases-merged",
            "Candidate biases merged: the two have the same sum, but the reset gate scales only the recurrent one.",
        )
    return None


def _lost_forget_bias(a: Cell, facing: Mapping[str, Gate], gaps: Mapping[str, Array]) -> Mistake | None:
    from_forget = {
        name for name, gate in facing.items() if "forget" in a.gates and gate.input_bias is a.gates["forget"].input_bias
    }
    if not (set(gaps) <= {"forget", *from_forget} and all(np.ptp(gap) < 1e-3 for gap in gaps.values())):
        return None
    gap = float(gaps.get("forget", next(iter(gaps.values()))).mean())
    return Mistake(
        "forget-bias-lost",
        f"Forget bias lost or added twice: that of {'B' if gap > 0 else 'A'} is higher by {abs(gap):.3g}. "
        "TensorFlow 1's cells add forget_bias at run time, so it is not in their weights.",
    )


def _lost_half_of_bias(a: Mapping[str, Gate], b: Mapping[str, Gate]) -> Mistake | None:
    for side, (full, other) in {"B": (a, b), "A": (b, a)}.items():
        for half in ("input_bias", "recurrent_bias"):
            if all(_close(_total_bias(other[name]), getattr(full[name], half)) for name in a):
                return Mistake(
                    "bias-half-lost", f"Half of the bias lost: {side} has only the other's {half.replace('_', ' ')}."
                )
    return None


def _setting_mistakes(a: Cell, b: Cell) -> Iterator[Mistake]:
    pairs = [pair for pair in zip(a.activations, b.activations, strict=True) if not names.is_same(*pair)]
    for one, other in dict.fromkeys(pairs):
        uses = f"A uses {one} where B uses {other}"
        if {one.name, other.name} == {"Sigmoid", "HardSigmoid"}:
            yield Mistake(
                "hard-sigmoid-for-sigmoid",
                f"Hard sigmoid for sigmoid: {uses}. Keras's default was hard_sigmoid before TensorFlow 2, "
                "and cuDNN always uses sigmoid.",
            )
        elif one.name == other.name == "HardSigmoid":
            yield Mistake(
                "hard-sigmoid-slope", f"Another hard sigmoid: {uses}. Keras 3 changed it under the same name."
            )
        else:
            yield Mistake("activation-changed", f"Activation changed: {uses}.")
    if a.reset_after != b.reset_after:
        yield Mistake(
            "reset-form-changed",
            f"Reset form changed: {'A' if a.reset_after else 'B'} resets after the recurrent product and the other "
            "before it. No choice of weights makes them equal; in Keras, set reset_after to match.",
        )
    if a.has_peepholes != b.has_peepholes:
        yield Mistake("peepholes-lost", f"Peepholes lost: only {'A' if a.has_peepholes else 'B'} has them.")
    if a.cell_clip != b.cell_clip:
        clips = [
            f"{side} {'does not clip' if c.cell_clip is None else f'clips at {c.cell_clip:g}'}"
            for side, c in zip("AB", (a, b), strict=True)
        ]
        yield Mistake("cell-clip-changed", f"Cell clip changed: {' and '.join(clips)}.")
