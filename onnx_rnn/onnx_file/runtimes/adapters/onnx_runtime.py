"""ONNX Runtime, with any of its execution providers."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

import onnxruntime

CPU, CUDA, TENSORRT, WEBGPU = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt", "WebGpu"))
_SOFTWARE_DRIVERS = ("lvp_icd", "swiftshader")


class Adapter:
    def __init__(self) -> None:
        self._providers: list[Any] = [CPU]
        self._plugin: tuple[list[Any], dict[str, str]] | None = None

    def describe(self) -> tuple[str, list[str], list[str]]:
        plugins = [WEBGPU] if find_spec("onnxruntime_ep_webgpu") else []
        installed = dict.fromkeys([*onnxruntime.get_available_providers(), *plugins])
        return onnxruntime.__version__, list(installed), onnxruntime.get_all_providers()

    def use(self, provider: str, options: dict[str, str]) -> bool:
        self._providers = [(provider, options), CPU] if provider != CPU else [(CPU, options)]
        if provider in (CUDA, TENSORRT):
            onnxruntime.preload_dlls()  # finds the CUDA and cuDNN that pip installed
            # TF32 keeps 10 bits of a product, which is far outside the tolerance.
            if provider == CUDA:
                self._providers[0] = (CUDA, {"use_tf32": "0"} | options)
            else:
                os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
                self._providers.insert(1, (CUDA, {"use_tf32": "0", "device_id": options.get("device_id", "0")}))
        return provider == WEBGPU and self._use_webgpu(options)

    def _use_webgpu(self, options: dict[str, str]) -> bool:
        drivers = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES") or ""
        is_software = all(any(name in path for name in _SOFTWARE_DRIVERS) for path in drivers.split(os.pathsep))
        if WEBGPU in onnxruntime.get_available_providers():  # built in
            return is_software
        import onnxruntime_ep_webgpu

        onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
        devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == WEBGPU]
        if not devices:
            raise RuntimeError("WebGPU found no adapter")
        self._plugin = devices[:1], options
        return is_software or bool(devices[0].device.type == onnxruntime.OrtHardwareDeviceType.CPU)

    def load(self, model: str | bytes, folder: str, threads: int | None) -> Model:
        profile = partial(self.profile, model, folder) if isinstance(model, str) else None  # bytes would be kept twice
        return Model(self._session(model, folder, threads), profile)

    def _session(self, model: str | bytes, folder: str, threads: int | None, profile: str = "") -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads or 0
        options.enable_profiling, options.profile_file_prefix = bool(profile), profile
        entries = {
            "load_model_format": "ONNX",
            "model_external_initializers_file_folder_path": folder,
            "record_ep_graph_assignment_info": "1",
        }
        if threads is None:  # idle threads would take the cores from TensorFlow; timing keeps the default
            entries["intra_op.allow_spinning"] = "0"
        for key, value in entries.items():
            options.add_session_config_entry(f"session.{key}", value)
        if self._plugin:
            options.add_provider_for_devices(*self._plugin)
        session = onnxruntime.InferenceSession(
            model, options, None if self._plugin else self._providers, enable_fallback=0, read_config_from_model=0
        )
        session.disable_fallback()
        session._model_bytes = None  # it keeps them only to fall back with
        # A provider whose libraries or card are missing costs only a warning, and the session then uses the CPU.
        if (wanted := self._providers[0]) != CPU and wanted[0] not in session.get_providers():
            raise RuntimeError(f"{wanted[0]} did not start")
        return session

    def profile(self, model: str | bytes, folder: str, feed: Mapping[str, Any]) -> list[tuple[str, str, str]]:
        """Where the nodes of one run went. Before 1.24, ONNX Runtime tells that only in a profile."""
        with tempfile.TemporaryDirectory(prefix="onnx-rnn-") as scratch:
            session = self._session(model, folder, None, os.path.join(scratch, "profile"))
            session.run(None, feed)
            with open(session.end_profiling(), encoding="utf-8", errors="replace") as file:
                events = [event for event in json.load(file) if "provider" in event.get("args", {})]
        nodes = ((e["name"].removesuffix("_kernel_time"), e["args"]["op_name"], e["args"]["provider"]) for e in events)
        return list(dict.fromkeys(nodes))


class Model:
    def __init__(self, session: Any, profile: Callable[[Mapping[str, Any]], list[tuple[str, str, str]]] | None) -> None:
        self._session, self._profile, self.run = session, profile, session.run
        self.inputs = [item.name for item in session.get_inputs()]
        self.outputs = [item.name for item in session.get_outputs()]

    def placements(self, feed: Mapping[str, Any]) -> list[tuple[str, str, str]] | None:
        if not hasattr(self._session, "get_provider_graph_assignment_info"):
            return (self._profile(feed) or None) if self._profile else None
        parts = self._session.get_provider_graph_assignment_info()
        return [(node.name, node.op_type, part.ep_name) for part in parts for node in part.get_nodes()]
