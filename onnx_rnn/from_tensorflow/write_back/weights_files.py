"""Turn an HDF5 file of cuDNN layers' weights into one that standard layers load."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import tensorflow as tf
import tf_keras

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import Tolerance
from onnx_rnn.from_tensorflow.files.hdf5_cells import StoredCell, hdf5_cells
from onnx_rnn.from_tensorflow.files.locating import Located
from onnx_rnn.from_tensorflow.keras.weights import from_cudnn
from onnx_rnn.from_tensorflow.lift.bare_weights import Assumptions, bare_layers
from onnx_rnn.gate.judgement.drift import compare, describe
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.report import ProbeResult, Report
from onnx_rnn.gate.settings import Gate
from onnx_rnn.recurrence.evaluate import step
from onnx_rnn.recurrence.unpacking import from_keras_cudnn

_ROWS = 16


def rewrite_weights(found: Located, path: Path, seed: int, gate: Gate) -> Report:
    """Write the file with arrays that tf-keras converts. Then run its cells on those, against our own reading."""
    bare_layers(found, Assumptions(), Notes())  # refuses damaged weights
    cells = [cell for cell in hdf5_cells(found.path)[0] if cell.layout == "keras-cudnn"]
    if not cells:
        raise RefusedError(
            f"'{found.path.name}' holds no cuDNN layer's weights, so standard layers load it as it is. "
            "To rewrite a whole model, give its architecture as the source, and this file with --weights."
        )
    if any(re.search(r"/vars/\d+$", key) for cell in cells for key in cell.arrays):
        raise RefusedError(
            f"'{found.path.name}' files its weights under the classes of its layers, so no standard layer would find "
            "them. Give its architecture as the source and this file with --weights, or export the arrays with "
            "`onnx-rnn weights --layout keras`."
        )
    shutil.copyfile(found.path, path)
    with h5py.File(path, "r+", locking=False) as file:
        for cell in cells:
            for key, array in zip(cell.arrays, from_cudnn(cell.kind, _widened(cell)), strict=True):
                del file[key]
                file[key] = array
    written = {next(iter(cell.arrays)): cell for cell in hdf5_cells(path)[0]}
    random, notes = np.random.default_rng(seed), Notes()
    # Each cell counts as an output, for a tolerance of its own.
    outputs = Probe("", {}, {cell.name: np.zeros(0) for cell in cells})
    tolerances = gate.tolerances_for(Reference([outputs], "cpu-rewritten", "convert"), notes)
    results = [_check(cell, written[next(iter(cell.arrays))], random, tolerances.of(cell.name)) for cell in cells]
    notes.add("assumption", "Recurrent weights with a double-length bias are in cuDNN's layout.")
    for cell in cells:
        extra = ", reset_after=True" if cell.kind == "GRU" else ""
        units = len(list(cell.arrays.values())[1])
        notes.add("precondition", f"'{cell.name}' must be {cell.kind}({units}, recurrent_activation='sigmoid'{extra}).")
    return Report("cpu-rewritten", tolerances.general, results, notes, tolerances=tolerances.named)


def _widened(cell: StoredCell) -> list[Array]:
    """Summing two half-precision biases would round them."""
    return [array.astype(np.promote_types(array.dtype, np.float32)) for array in cell.arrays.values()]


def _check(old: StoredCell, new: StoredCell, random: np.random.Generator, tolerance: Tolerance) -> ProbeResult:
    cell = from_keras_cudnn(old.kind, dict(zip(("kernel", "recurrent_kernel", "bias"), _widened(old), strict=True)))
    x, *state = (
        random.uniform(-1, 1, (_ROWS, size)).astype(np.float32) for size in (cell.input_size, *cell.state_sizes)
    )
    standard = getattr(tf_keras.layers, f"{old.kind}Cell")(cell.width, recurrent_activation="sigmoid")
    standard.build(x.shape)
    standard.set_weights(list(new.arrays.values()))
    actual = np.concatenate(standard(tf.constant(x), list(map(tf.constant, state)))[1], axis=1)
    comparison = compare(old.name, "output", actual, np.concatenate(step(cell, x, state), axis=1), tolerance)
    explanation = None if comparison.agrees else f"{describe(comparison)}."
    return ProbeResult(
        f"one step of {old.name}", "pass" if comparison.agrees else "drift", [comparison], [], explanation
    )
