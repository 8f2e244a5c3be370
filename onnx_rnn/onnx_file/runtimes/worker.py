"""The only code that calls ONNX Runtime for the gate. Run as a script, it serves one parent over its standard streams.

It imports nothing from onnx_rnn, and not onnx either, so that it starts quickly.
"""

from __future__ import annotations

import json
import os
import pickle
import queue
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import onnxruntime

CPU, CUDA, TENSORRT, WEBGPU = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt", "WebGpu"))
_SOFTWARE_DRIVERS = ("lvp_icd", "swiftshader")


class Server:
    """Holds sessions under numbers. Arguments and results are plain values, which can cross a pipe."""

    def __init__(self) -> None:
        self._sessions: dict[int, Any] = {}
        self._providers: list[Any] = [CPU]
        self._plugin: tuple[list[Any], dict[str, str]] | None = None

    def describe(self) -> tuple[str, list[str], list[str]]:
        """ONNX Runtime's version, the providers that are installed, and all that it knows of."""
        plugins = [WEBGPU] if find_spec("onnxruntime_ep_webgpu") else []
        installed = dict.fromkeys([*onnxruntime.get_available_providers(), *plugins])
        return onnxruntime.__version__, list(installed), onnxruntime.get_all_providers()

    def use(self, provider: str, options: dict[str, str]) -> bool:
        """Choose the provider of all later sessions. Returns whether its adapter is software."""
        self._providers = [(provider, options), CPU] if provider != CPU else [(CPU, options)]
        if provider in (CUDA, TENSORRT):
            if hasattr(onnxruntime, "preload_dlls"):
                onnxruntime.preload_dlls()  # finds the CUDA and cuDNN that pip installed
            # TF32 keeps 10 bits of a product, which is far outside the tolerance.
            if provider == CUDA:
                self._providers[0] = (CUDA, {"use_tf32": "0"} | options)
            else:
                os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
                self._providers.insert(1, (CUDA, {"use_tf32": "0", "device_id": options.get("device_id", "0")}))
        if provider != WEBGPU:
            return False
        drivers = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES") or ""
        is_software = all(any(name in path for name in _SOFTWARE_DRIVERS) for path in drivers.split(os.pathsep))
        if provider in onnxruntime.get_available_providers():  # built in
            return is_software
        import onnxruntime_ep_webgpu

        onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
        devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider]
        if not devices:
            raise RuntimeError("WebGPU found no adapter")
        self._plugin = devices[:1], options
        return is_software or bool(devices[0].device.type == onnxruntime.OrtHardwareDeviceType.CPU)

    def open(self, number: int, model: str | bytes, folder: str) -> list[SimpleNamespace]:
        """Load a path or a serialized model. Returns its inputs."""
        session = self._sessions[number] = self._load(model, folder, onnxruntime.SessionOptions())
        return [SimpleNamespace(name=item.name, shape=item.shape, type=item.type) for item in session.get_inputs()]

    def _load(self, model: str | bytes, folder: str, options: Any) -> Any:
        options.log_severity_level = 4
        for key, value in {
            "load_model_format": "ONNX",
            "model_external_initializers_file_folder_path": folder,
            "record_ep_graph_assignment_info": "1",
            "intra_op.allow_spinning": "0",
        }.items():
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

    def placements(self, number: int) -> list[tuple[str, str, str]] | None:
        """Each node's name, op and provider. None where ONNX Runtime is too old to tell."""
        session = self._sessions[number]
        if not hasattr(session, "get_provider_graph_assignment_info"):
            return None
        parts = session.get_provider_graph_assignment_info()
        return [(node.name, node.op_type, part.ep_name) for part in parts for node in part.get_nodes()]

    def profile(self, model: str, folder: str, feed: Mapping[str, Any]) -> list[tuple[str, str, str]]:
        """The placements of the nodes that one run takes, which every version's profile gives."""
        with tempfile.TemporaryDirectory(prefix="onnx-rnn-") as scratch:
            options = onnxruntime.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, os.path.join(scratch, "profile")
            session = self._load(model, folder, options)
            session.run(None, feed)
            with open(session.end_profiling(), encoding="utf-8", errors="replace") as file:
                events = [event for event in json.load(file) if "provider" in event.get("args", {})]
        nodes = ((e["name"].removesuffix("_kernel_time"), e["args"]["op_name"], e["args"]["provider"]) for e in events)
        return list(dict.fromkeys(nodes))

    def run(self, number: int, feed: Mapping[str, Any], outputs: Sequence[str] | None) -> dict[str, Any]:
        session = self._sessions[number]
        names = [output.name for output in session.get_outputs()] if outputs is None else list(outputs)
        return dict(zip(names, session.run(names, feed), strict=True))

    def answer(self, released: Sequence[int], method: str, arguments: Sequence[Any]) -> tuple[bool, Any]:
        """Whether the call worked, and its result or the error's text."""
        for number in released:
            self._sessions.pop(number, None)
        try:
            return True, getattr(self, method)(*arguments)
        except Exception as error:  # ONNX Runtime's error classes share no base
            return False, str(error) or type(error).__name__


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # providers print
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        """On a thread, so that a runtime that hangs does not outlive a parent that was killed."""
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    server = Server()
    while True:
        pickle.dump(server.answer(*requests.get()), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    _serve()
