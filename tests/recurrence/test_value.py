"""Two cells are the same only if every setting and every weight is."""

from dataclasses import replace

import numpy as np
import pytest

from onnx_rnn.recurrence.evaluate import step
from onnx_rnn.recurrence.value import RELU, SIGMOID, TANH, Cell, Gate, same_cell


def lstm():
    draw = np.random.default_rng(0).normal
    gates = {
        name: Gate(draw(size=(2, 3)), draw(size=(3, 3)), draw(size=3), draw(size=3))
        for name in ("input", "forget", "candidate", "output")
    }
    return Cell("LSTM", gates, (SIGMOID, TANH, TANH), projection=draw(size=(3, 3)), cell_clip=0.5)


def with_forget_gate(cell, **parts):
    return replace(cell, gates={**cell.gates, "forget": replace(cell.gates["forget"], **parts)})


CHANGES = {
    "nothing": lambda cell: cell,
    "the order in which gates are listed": lambda cell: replace(cell, gates=dict(reversed(cell.gates.items()))),
    "the projection": lambda cell: replace(cell, projection=cell.projection.T),
    "no projection": lambda cell: replace(cell, projection=None),
    "the clip": lambda cell: replace(cell, cell_clip=0.6),
    "no clip": lambda cell: replace(cell, cell_clip=None),
    "an activation": lambda cell: replace(cell, activations=(SIGMOID, RELU, TANH)),
    "a bias": lambda cell: with_forget_gate(cell, recurrent_bias=np.ones(3)),
    "a peephole": lambda cell: with_forget_gate(cell, peephole=np.ones(3)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_cells_are_the_same_exactly_when_their_steps_are(change):
    one, other = lstm(), change(lstm())
    x, h, c = (np.random.default_rng(seed).normal(size=(20, size)) for seed, size in enumerate((2, 3, 3)))
    steps_agree = np.array_equal(step(one, x, [h, c]), step(other, x, [h, c]))
    assert same_cell(one, other) == same_cell(other, one) == steps_agree
