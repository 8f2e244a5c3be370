"""ONNX Runtime's execution providers: which to try, and where the recurrent nodes really went."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_rnn.core.errors import RefusedError, UnverifiedError
from onnx_rnn.gate.report import Placement
from onnx_rnn.gate.settings import Gate
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_file.runtimes.runtime import Runtime, short_name
from onnx_rnn.onnx_file.runtimes.server import NodePlace

_GPU_PROVIDERS = ("cuda", "tensorrt", "nvtensorrtrtx", "rocm", "migraphx", "dml", "webgpu")
_PACKAGES = {"cuda": "onnxruntime-gpu in place of onnxruntime", "webgpu": "onnxruntime-ep-webgpu"}
_PACKAGES["tensorrt"] = _PACKAGES["cuda"]
_PLACED_OPS = (*RECURRENT_OPS, "DynamicQuantizeLSTM", "Loop", "Scan")


@dataclass(frozen=True)
class Provider:
    name: str
    full_name: str | None
    """None if it is not installed."""
    is_requested: bool
    options: dict[str, str]

    @property
    def how_to_install(self) -> str:
        return f"it is not installed. Install {_PACKAGES.get(self.name, 'a build of ONNX Runtime that has it')}."


def choose_providers(gate: Gate, installed: Sequence[str], known: Sequence[str]) -> list[Provider]:
    """The providers that the gate asks for, followed by those that it only tries."""
    full_names = {short_name(name): name for name in installed}
    requested = list(dict.fromkeys(map(short_name, gate.providers))) or ["cpu"]
    if unknown := [name for name in requested if name not in {*full_names, *map(short_name, known), *_GPU_PROVIDERS}]:
        raise RefusedError(f"There is no provider '{unknown[0]}'. Those installed are: {', '.join(full_names)}.")
    tried = [name for name in _GPU_PROVIDERS if name in full_names and gate.tries_installed and not gate.providers]
    options = {short_name(name): values for name, values in gate.provider_options.items()}
    if unused := set(options) - {*requested, *tried}:
        raise RefusedError(f"--provider-option is for '{min(unused)}', which is not to run. Add it to --provider.")
    return [
        Provider(name, full_names.get(name), name in requested, {k: str(v) for k, v in options.get(name, {}).items()})
        for name in (*requested, *tried)
    ]


def require_providers(names: Sequence[str]) -> list[Provider]:
    """The named providers, all of which must be installed. Call this before any long work."""
    chosen = choose_providers(Gate(providers=names), *Runtime().describe()[1:])
    if missing := next((provider for provider in chosen if provider.full_name is None), None):
        raise UnverifiedError(f"{missing.name} cannot run: {missing.how_to_install}")
    return chosen


def beyond_the_cpu(names: Sequence[str]) -> list[str]:
    return [name for name in names if short_name(name) != "cpu"]


def place(provider: str, nodes: Sequence[NodePlace] | None) -> tuple[list[Placement], str | None]:
    """Where the recurrent nodes ran, and what fell back to the CPU, if anything did or may have."""
    everything = [Placement(name or op_type, op_type, short_name(where)) for name, op_type, where in nodes or ()]
    recurrent = [placement for placement in everything if placement.op_type in _PLACED_OPS]
    if provider == "cpu":
        return recurrent, None
    if nodes is None:
        return [], "this ONNX Runtime does not tell whether nodes fell back to the CPU"
    if on_cpu := [
        f"'{placement.node}' ({placement.op_type})" for placement in recurrent if placement.provider == "cpu"
    ]:
        return recurrent, f"{', '.join(on_cpu)} fell back to the CPU"
    if all(placement.provider != provider for placement in everything):
        return recurrent, "it took none of the model's nodes"
    return recurrent, None
