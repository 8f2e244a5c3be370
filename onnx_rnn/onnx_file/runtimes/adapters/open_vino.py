"""OpenVINO."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or importing OpenVINO would report its use

import openvino  # noqa: E402


class Adapter:
    def __init__(self) -> None:
        self._core, self._device, self._options = openvino.Core(), "CPU", dict[str, str]()

    def describe(self) -> tuple[str, list[str], list[str]]:
        return openvino.__version__, self._core.available_devices, ["CPU", "GPU", "NPU"]

    def use(self, provider: str, options: dict[str, str]) -> bool:
        self._device, self._options = provider, options
        return False

    def load(self, model: str | bytes, folder: str, threads: int | None) -> Model:
        settings = {"INFERENCE_PRECISION_HINT": "f32"} | self._options  # its default on a recent CPU is bfloat16
        if threads:
            settings["INFERENCE_NUM_THREADS"] = str(threads)
        return Model(self._core.compile_model(self._core.read_model(model), self._device, settings))


class Model:
    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled
        # OpenVINO merges tensors that are equal, so one port can have several names.
        self.inputs = [name for port in compiled.inputs for name in port.names]
        self.outputs = [name for port in compiled.outputs for name in port.names]

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        results = self._compiled(dict(feed))
        return [results[name] for name in outputs]

    def placements(self, feed: Mapping[str, Any]) -> None:
        return None
