"""The flags that several commands share."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from onnx_rnn.cli.terminal import Terminal, guarded
from onnx_rnn.errors import RefusedError
from onnx_rnn.options import Dimension, SourceOptions

_SOURCE, _CHECKING = "Reading the source", "Verification"

Data = Annotated[
    Path | None, typer.Option("--data", help="Your own inputs, as .npz or .npy.", rich_help_panel=_CHECKING)
]
Seed = Annotated[int, typer.Option("--seed", help="Seed of the generated probes.", rich_help_panel=_CHECKING)]
Atol = Annotated[float | None, typer.Option("--atol", help="Absolute tolerance (1e-5).", rich_help_panel=_CHECKING)]
Rtol = Annotated[float | None, typer.Option("--rtol", help="Relative tolerance (1e-4).", rich_help_panel=_CHECKING)]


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

    Its parameter `terminal` gets a Terminal, and `options`, if it has one, the SourceOptions. Their flags are added.
    """

    def parameters(of: Callable[..., Any]) -> dict[str, inspect.Parameter]:
        found = inspect.signature(of, eval_str=True).parameters
        return {name: parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for name, parameter in found.items()}

    own = parameters(function)
    for_source = parameters(source_options) if own.pop("options", None) else {}
    del own["terminal"]

    @functools.wraps(function)
    def run(as_json: bool, verbose: bool, **values: Any) -> None:
        def work(terminal: Terminal) -> int:
            if for_source:
                values["options"] = source_options(**{name: values.pop(name) for name in for_source})
            return function(terminal=terminal, **values)

        raise typer.Exit(guarded(work, as_json=as_json, verbose=verbose))

    flags = own | for_source | parameters(_output_flags)
    run.__signature__ = inspect.Signature(list(flags.values()))  # type: ignore[attr-defined]
    run.__annotations__ = {name: parameter.annotation for name, parameter in flags.items()}
    return run
