"""Measure noise on the ONNX file itself, where the reference holds no figure for the original's."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx

from onnx_rnn.core.array import Array
from onnx_rnn.gate.judgement.noise import PERTURBED_RUNS, is_weight, perturbed, with_distance
from onnx_rnn.gate.layers.reading import LayerReader
from onnx_rnn.gate.layers.windows import WindowedModel
from onnx_rnn.gate.reference import Probe
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import Runtime


class FileNoise:
    """A faulty file may be noisier than the original. That is safe: it is then judged over windows, and fails."""

    def __init__(self, file: OnnxFile, layers: Collection[str], runtime: Runtime) -> None:
        random = np.random.default_rng(0)
        self._layers, self._runtime = layers, runtime
        self._files = [file, *(_perturbed_file(file, random) for _ in range(PERTURBED_RUNS))]

    @cached_property
    def _readers(self) -> list[LayerReader]:
        return [LayerReader(file, self._layers, self._runtime) for file in self._files]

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
    file = original.copy()
    for tensor in file.proto.graph.initializer:
        is_at_hand = tensor.data_type == onnx.TensorProto.FLOAT and not tensor.external_data
        if is_at_hand and is_weight(array := onnx.numpy_helper.to_array(tensor)):
            tensor.CopyFrom(onnx.numpy_helper.from_array(perturbed(array, random), tensor.name))
    return file
