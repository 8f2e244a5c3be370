"""The flags that several commands share."""

from __future__ import annotations

import functools
import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from onnx_rnn.cli.terminal import Terminal, guarded
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.options import Dimension, SourceOptions
from onnx_rnn.gate.settings import GateKeywords
from onnx_rnn.onnx_file.runtimes.isolation import DEFAULT_TIMEOUT

_SOURCE, _CHECKING = "Reading the source", "Verification"

Data = Annotated[
    Path | None, typer.Option("--data", help="Your own inputs, as .npz, .npy or CSV.", rich_help_panel=_CHECKING)
]
Providers = Annotated[
    list[str] | None, typer.Option("--provider", metavar="cpu,cuda,...", help="The providers that must agree.")
]
Streaming = Annotated[
    bool, typer.Option("--streaming", help="Take chunks of any length, with every state an input and an output.")
]
Seed = Annotated[int, typer.Option("--seed", help="Seed of the generated probes.", rich_help_panel=_CHECKING)]
Atol = Annotated[float | None, typer.Option("--atol", help="Absolute tolerance (1e-5).", rich_help_panel=_CHECKING)]
Rtol = Annotated[float | None, typer.Option("--rtol", help="Relative tolerance (1e-4).", rich_help_panel=_CHECKING)]


def _gate_flag(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=_CHECKING, show_default=False)


def gate_keywords(
    providers: Annotated[
        list[str] | None, _gate_flag("--provider", "cpu,cuda,...", "The providers that must run the model and agree.")
    ] = None,
    provider_options: Annotated[
        list[str] | None, _gate_flag("--provider-option", "cuda:KEY=VALUE", "An option of a provider.")
    ] = None,
    allow_fallback: Annotated[
        bool, _gate_flag("--allow-fallback", None, "Accept a missing provider, or recurrent nodes left on the CPU.")
    ] = False,
    timeout: Annotated[
        float, _gate_flag("--timeout", "SECONDS", "The longest that the runtime may take to load or run (600).")
    ] = DEFAULT_TIMEOUT,
    tolerances: Annotated[
        list[str] | None, _gate_flag("--tolerance", "NAME=ATOL[,RTOL]", "The tolerance of one output or layer.")
    ] = None,
    require_gpu_reference: Annotated[
        bool, _gate_flag("--require-gpu-reference", None, "Exit 3 unless the reference was recorded on a GPU.")
    ] = False,
    baseline: Annotated[
        Path | None, _gate_flag("--baseline", "REPORT.json", "Exit 1 if an error has grown markedly since this run.")
    ] = None,
    reports: Annotated[
        list[Path] | None, _gate_flag("--report", "FILE", "Write a report: .json, .xml (JUnit), .md or .html.")
    ] = None,
) -> GateKeywords:
    options: dict[str, dict[str, object]] = {}
    for text in provider_options or ():
        if not (match := re.fullmatch(r"(\w+):([\w.]+)=(.*)", text)):
            raise RefusedError(f"--provider-option got '{text}'. Write it as cuda:device_id=1.")
        options.setdefault(match[1], {})[match[2]] = match[3]
    return GateKeywords(
        providers=provider_names(providers),
        provider_options=options,
        allow_fallback=allow_fallback,
        timeout=timeout,
        tolerances={name: _limits(name, text) for name, text in _assignments("--tolerance", tolerances)},
        require_gpu_reference=require_gpu_reference,
        baseline=baseline,
        reports=reports or [],
    )


def _limits(name: str, text: str) -> dict[str, float]:
    try:
        numbers = [float(word) for word in text.split(",")]
        return dict(zip(("atol", "rtol")[: len(numbers)], numbers, strict=True))
    except ValueError:
        raise RefusedError(
            f"--tolerance {name}={text} is not one or two numbers. Write it as {name}=1e-4,1e-3."
        ) from None


def _source_flag(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=_SOURCE, show_default=False)


def source_options(
    inputs: Annotated[list[str] | None, _source_flag("--inputs", "A,B", "Tensors or layers to start from.")] = None,
    outputs: Annotated[list[str] | None, _source_flag("--outputs", "C,D", "Tensors or layers to end at.")] = None,
    pins: Annotated[list[str] | None, _source_flag("--set", "NAME=VALUE", "Pin an input to a constant.")] = None,
    shapes: Annotated[
        list[str] | None, _source_flag("--shape", "NAME=1,time,40", "Fix or free an input's sizes.")
    ] = None,
    signature: Annotated[str | None, _source_flag("--signature", "KEY", "Which signature of a SavedModel.")] = None,
    weights: Annotated[Path | None, _source_flag("--weights", "FILE", "Weights for an architecture or graph.")] = None,
    custom_objects: Annotated[
        Path | None, _source_flag("--custom-objects", "FILE.py", "Defines the custom layers. It is run.")
    ] = None,
    allow_code: Annotated[bool, _source_flag("--allow-code", None, "Run the bytecode of Lambda layers.")] = False,
    keras_version: Annotated[str | None, _source_flag("--keras-version", "X.Y.Z", "The Keras that wrote it.")] = None,
) -> SourceOptions:
    return SourceOptions(
        inputs=_names(inputs),
        outputs=_names(outputs),
        set={name: _value(name, text) for name, text in _assignments("--set", pins)},
        shape={name: _sizes(name, text) for name, text in _assignments("--shape", shapes)},
        signature=signature,
        weights=weights,
        custom_objects=custom_objects,
        allow_code=allow_code,
        keras_version=keras_version,
    )


def provider_names(given: list[str] | None) -> list[str]:
    names = _names(given)
    if given and not names:
        raise RefusedError("--provider is empty. Name one, such as cpu, or leave it out.")
    return names


def _names(lists: list[str] | None) -> list[str]:
    return [name.strip() for text in lists or () for name in text.split(",") if name.strip()]


def _assignments(flag: str, texts: list[str] | None) -> list[tuple[str, str]]:
    pairs = [text.rpartition("=") for text in texts or ()]
    if bad := [text for name, _, text in pairs if not name]:
        raise RefusedError(f"{flag} takes NAME=VALUE, and got '{bad[0]}'. Put the input's name and = in front.")
    return [(name.strip(), text.strip()) for name, _, text in pairs]


def _value(name: str, text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        raise RefusedError(
            f"--set {name}={text} is not a number, true, false or a list such as [1,2]. Give one."
        ) from None


def _sizes(name: str, text: str) -> list[Dimension]:
    sizes: list[Dimension] = []
    for axis, word in enumerate(word.strip() for word in text.strip("[]()").split(",") if word.strip()):
        if word in ("?", "None", "-1"):
            sizes.append(f"{name.removesuffix(':0')}_axis{axis}" if axis else "batch")
        elif word.isdecimal() or word.isidentifier():
            sizes.append(int(word) if word.isdecimal() else word)
        else:
            raise RefusedError(
                f"--shape {name}={text} has '{word}', which is neither a size nor a name. Write it as 1,time,40."
            )
    return sizes


def _output_flags(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the frameworks' logs, and tracebacks.")
    ] = False,
) -> None:
    """Only its signature is used."""


def command(function: Callable[..., int]) -> Callable[..., None]:
    """Make a function that returns an exit status into a command.

    Its parameter `terminal` gets a Terminal. If it has them, `options` gets the SourceOptions and `gate` the
    GateKeywords. Their flags are added.
    """

    def parameters(of: Callable[..., Any]) -> dict[str, inspect.Parameter]:
        found = inspect.signature(of, eval_str=True).parameters
        return {name: parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for name, parameter in found.items()}

    own = parameters(function)
    for_source = parameters(source_options) if own.pop("options", None) else {}
    for_gate = parameters(gate_keywords) if own.pop("gate", None) else {}
    del own["terminal"]

    @functools.wraps(function)
    def run(as_json: bool, verbose: bool, **values: Any) -> None:
        def work(terminal: Terminal) -> int:
            if for_source:
                values["options"] = source_options(**{name: values.pop(name) for name in for_source})
            if for_gate:
                values["gate"] = gate_keywords(**{name: values.pop(name) for name in for_gate})
            return function(terminal=terminal, **values)

        raise typer.Exit(guarded(work, as_json=as_json, verbose=verbose))

    flags = own | for_gate | for_source | parameters(_output_flags)
    run.__signature__ = inspect.Signature(list(flags.values()))  # type: ignore[attr-defined]
    run.__annotations__ = {name: parameter.annotation for name, parameter in flags.items()}
    return run
