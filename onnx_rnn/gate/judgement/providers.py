"""Choose where to run a model: on which of ONNX Runtime's execution providers, and in which targets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import onnx

from onnx_rnn.core.errors import RefusedError, UnverifiedError
from onnx_rnn.gate.settings import Gate
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, Runtime, RuntimeFailure, short_name
from onnx_rnn.onnx_file.runtimes.table import ONNX_RUNTIME, RUNTIMES, RuntimeKind
from onnx_rnn.onnx_file.targets import TARGETS

_GPU_PROVIDERS = ("cuda", "tensorrt", "nvtensorrtrtx", "rocm", "migraphx", "dml", "webgpu")
_NVIDIA = 'onnxruntime-gpu in place of onnxruntime, as "NVIDIA GPUs" in docs/reference/platforms.md says'
_PACKAGES = {"cuda": _NVIDIA, "tensorrt": _NVIDIA, "webgpu": "onnxruntime-ep-webgpu"}
_WHAT_IT_NEEDS = {
    "cuda": 'It needs a card, its driver and the libraries under "NVIDIA GPUs" in docs/reference/platforms.md.',
    "tensorrt": 'It needs a card, its driver and the libraries under "TensorRT" in docs/reference/platforms.md.',
    "webgpu": "It needs a GPU or a software adapter: see docs/how-to/install-targets.md.",
}


@dataclass(frozen=True)
class Provider:
    """One of ONNX Runtime's providers, or another runtime on its default device."""

    name: str
    full_name: str | None
    """As ONNX Runtime calls it. None if it is not installed, or is another runtime."""
    is_requested: bool
    options: dict[str, str]
    missing: str | None = None
    """Why it cannot run on this machine, and what to install."""
    kind: RuntimeKind = ONNX_RUNTIME

    @property
    def is_on_cpu(self) -> bool:
        return self.name == "cpu" or self.kind is not ONNX_RUNTIME

    @property
    def is_plain_cpu(self) -> bool:
        """Whether it is what a runtime uses until it is told otherwise."""
        return self.name == "cpu" and not self.options

    def select(self, runtime: Runtime) -> bool:
        """Make the runtime load later models on this provider. Returns whether software imitates the device."""
        return runtime.use(self.full_name or _default_device(runtime), self.options)

    @contextmanager
    def started(self, timeout: float) -> Iterator[IsolatedRuntime]:
        with IsolatedRuntime(timeout, self.kind) as runtime:
            self.select(runtime)
            yield runtime


def _default_device(runtime: Runtime) -> str:
    installed = runtime.describe()[1]
    return next((name for name in installed if short_name(name) == "cpu"), installed[0])


def choose_providers(gate: Gate, installed: Sequence[str], known: Sequence[str]) -> list[Provider]:
    """The providers that the gate asks for, then its targets, and then the providers that it only tries."""
    full_names = {short_name(name): name for name in installed}
    requested = list(dict.fromkeys(map(short_name, gate.providers))) or ["cpu"]
    if unknown := [name for name in requested if name not in {*full_names, *map(short_name, known), *_GPU_PROVIDERS}]:
        advice = (
            f"Give --target {unknown[0]}."
            if unknown[0] in TARGETS
            else f"Those installed are: {', '.join(full_names)}."
        )
        raise RefusedError(f"There is no provider '{unknown[0]}'. {advice}")
    if both := [name for name in gate.targets if name in requested and not TARGETS[name].is_provider]:
        raise RefusedError(f"--provider {both[0]} and --target {both[0]} are two runtimes. Verify one at a time.")
    targets = [name for name in dict.fromkeys(gate.targets) if name not in requested]
    tries = gate.tries_installed and not (gate.providers or gate.targets)
    tried = [name for name in _GPU_PROVIDERS if name in full_names and tries]
    options = {short_name(name): {k: str(v) for k, v in own.items()} for name, own in gate.provider_options.items()}
    if unused := set(options) - {*requested, *targets, *tried}:
        raise RefusedError(f"--provider-option is for '{min(unused)}', which is not to run. Add it to --provider.")

    def provider(name: str) -> Provider:
        missing = f"it is not installed. Install {_PACKAGES.get(name, 'a build of ONNX Runtime that has it')}."
        found = full_names.get(name)
        return Provider(name, found, name not in tried, options.get(name, {}), None if found else missing)

    return [*map(provider, requested), *(_as_target(provider(name), gate) for name in targets), *map(provider, tried)]


def _as_target(provider: Provider, gate: Gate) -> Provider:
    target = TARGETS[provider.name]
    if not target.is_provider:
        kind = RUNTIMES[target.runtime]
        provider = replace(provider, full_name=None, missing=kind.missing(), kind=kind)
    elif not provider.missing:
        provider = replace(provider, missing=_why_no_device(provider, gate.timeout))
    return replace(provider, is_requested=gate.requires_targets or not provider.missing)


def _why_no_device(provider: Provider, timeout: float) -> str | None:
    """Why an installed provider cannot load even the simplest model, as on a machine with no card."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {y = Relu(x)}'
    )
    try:
        with provider.started(timeout) as runtime:
            runtime.call("start", "load", 0, model.SerializeToString(), ".")
    except RuntimeFailure as failure:
        return f"{str(failure).rstrip('.')}. {_WHAT_IT_NEEDS[provider.name]}"
    return None


def installed_providers(gate: Gate) -> list[Provider]:
    return choose_providers(gate, *Runtime().describe()[1:])


def require_providers(names: Sequence[str], targets: Sequence[str] = ()) -> list[Provider]:
    """The named providers and targets, all of which must be installed. Call this before any long work."""
    chosen = installed_providers(Gate(providers=names, targets=targets, requires_targets=True))
    if lacking := next((provider for provider in chosen if provider.missing), None):
        raise UnverifiedError(f"{lacking.name} cannot run: {lacking.missing}")
    return chosen


def beyond_the_cpu(names: Sequence[str]) -> list[str]:
    return [name for name in names if short_name(name) != "cpu"]
