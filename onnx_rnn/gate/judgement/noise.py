"""How far rounding alone moves a model's results."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.gate.judgement.windows import WindowedModel
from onnx_rnn.gate.layers.reading import LayerReader
from onnx_rnn.gate.reference import Probe
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.isolation import Runtime

_PERTURBATION = 2.0**-22
"""Two units in the last place of a float32: the size of the differences between two correct implementations."""
PERTURBED_RUNS = 2


def is_weight(array: Array) -> bool:
    """Scalars and constant fills are left alone, since a model may test them for equality."""
    return bool(array.dtype.kind == "f" and array.size > 1 and np.ptp(array) > 0)


def perturbed(weights: Array, random: np.random.Generator) -> Array:
    signs = random.integers(0, 2, weights.shape, dtype=np.bool_)
    factors = np.where(signs, weights.dtype.type(1 + _PERTURBATION), weights.dtype.type(1 - _PERTURBATION))
    return np.asarray(factors * weights)


def with_distance(probe: Probe, before: Probe, after: Probe) -> Probe:
    """`probe`, with its noise raised to the distance between two runs."""
    return replace(
        probe,
        output_noise=_distances(before.outputs, after.outputs, probe.output_noise),
        layer_noise=_distances(before.layers, after.layers, probe.layer_noise),
    )


def _distances(before: Mapping[str, Array], after: Mapping[str, Array], least: Mapping[str, float]) -> dict[str, float]:
    distances = {}
    for name, array in before.items():
        is_comparable = array.shape == after[name].shape and array.dtype.kind in "biuf"
        with np.errstate(invalid="ignore"):
            moved = np.abs(array.astype(np.float64) - after[name]).ravel() if is_comparable else np.zeros(1)
        distances[name] = float(moved[np.isfinite(moved)].max(initial=least.get(name, 0.0)))
    return distances


class FileNoise:
    """Measures noise on the ONNX file, where the reference holds no figure of the original's.

    A faulty file may be noisier than the original. That only earns it the judgement over windows, which it fails.
    """

    def __init__(self, file: OnnxFile, layers: Collection[str], runtime: Runtime) -> None:
        random = np.random.default_rng(0)
        self._layers, self._runtime = layers, runtime
        self._files = [file, *(_perturbed_file(file, random) for _ in range(PERTURBED_RUNS))]

    @cached_property
    def _readers(self) -> list[LayerReader]:
        return [LayerReader(file, self._layers, self._runtime, file.edited()) for file in self._files]

    def added_to(self, probe: Probe) -> Probe:
        return _with_noise(probe, [reader.run(probe.inputs) for reader in self._readers])

    def over_windows(self, probe: Probe) -> dict[str, float]:
        """How far rounding moves each layer within one window, where it has had no time to grow."""
        runs = [WindowedModel(f, probe.layers, self._runtime).run(probe.inputs, probe.layers) for f in self._files]
        return _with_noise(replace(probe, layer_noise={}), runs).layer_noise


def _with_noise(probe: Probe, runs: list[tuple[dict[str, Array], dict[str, Array]]]) -> Probe:
    plain, *others = (Probe(probe.name, {}, *run) for run in runs)
    for moved in others:
        probe = with_distance(probe, plain, moved)
    return probe


def _perturbed_file(original: OnnxFile, random: np.random.Generator) -> OnnxFile:
    file = copy.copy(original)
    file.proto = original.edited()
    for tensor in file.proto.graph.initializer:
        is_at_hand = tensor.data_type == onnx.TensorProto.FLOAT and not tensor.external_data
        if is_at_hand and is_weight(array := onnx.numpy_helper.to_array(tensor)):
            tensor.CopyFrom(onnx.numpy_helper.from_array(perturbed(array, random), tensor.name))
    return file
