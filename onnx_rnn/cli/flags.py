"""Make typer parameters from the table of options, and turn the text of their flags into values."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.option_table import OPTIONS
from onnx_rnn.core.options import Dimension, SourceOptions

SOURCE_OPTIONS = [field.name for field in fields(SourceOptions)]


def output(text: str) -> Any:
    """The -o flag. Annotate it as `str`, since a Path would drop the final slash that marks a folder."""
    return typer.Option("--output", "-o", metavar="PATH", help=text)


def parameter(name: str, panel: str | None, *, text: str | None = None, is_list: bool = False) -> inspect.Parameter:
    """The flag of an option. It is None unless given, so that the default is the function's own."""
    option, is_switch = OPTIONS[name], OPTIONS[name].metavar is None
    kind: Any = bool if is_switch else list[str] if is_list or name in _PARSERS else _TYPES.get(name, str)
    flag = typer.Option(
        option.flag, metavar=option.metavar, help=text or option.help, rich_help_panel=panel, show_default=False
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, flag]
    )


def parse(given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for the flags that were given."""
    return {name: _PARSERS.get(name, lambda value: value)(value) for name, value in given.items() if value is not None}


def _names(lists: list[str]) -> list[str]:
    return [name.strip() for text in lists for name in text.split(",") if name.strip()]


def _providers(lists: list[str]) -> list[str]:
    if names := _names(lists):
        return names
    raise RefusedError("--provider is empty. Name one, such as cpu, or leave it out.")


def _targets(lists: list[str]) -> list[str]:
    if names := _names([text.lower() for text in lists]):
        return names
    raise RefusedError("--target is empty. Name one, such as openvino, or leave it out.")


def _provider_options(texts: list[str]) -> dict[str, dict[str, str]]:
    options: dict[str, dict[str, str]] = {}
    for text in texts:
        if not (match := re.fullmatch(r"(\w+):([\w.]+)=(.*)", text)):
            raise RefusedError(f"--provider-option got '{text}'. Write it as cuda:device_id=1.")
        options.setdefault(match[1], {})[match[2]] = match[3]
    return options


def _by_name(flag: str, read: Callable[[str, str], object]) -> Callable[[list[str]], dict[str, object]]:
    """The parser of a flag that is given as NAME=VALUE, any number of times."""

    def parser(texts: list[str]) -> dict[str, object]:
        pairs = [text.rpartition("=") for text in texts]
        if bad := [text for name, _, text in pairs if not name]:
            raise RefusedError(f"{flag} takes NAME=VALUE, and got '{bad[0]}'. Put the input's name and = in front.")
        return {name.strip(): read(name.strip(), text.strip()) for name, _, text in pairs}

    return parser


def _limits(name: str, text: str) -> dict[str, float]:
    try:
        numbers = [float(word) for word in text.split(",")]
        return dict(zip(("atol", "rtol")[: len(numbers)], numbers, strict=True))
    except ValueError:
        raise RefusedError(
            f"--tolerance {name}={text} is not one or two numbers. Write it as {name}=1e-4,1e-3."
        ) from None


def _constant(name: str, text: str) -> object:
    try:
        return json.loads(text.lower())
    except ValueError:
        raise RefusedError(
            f"--set {name}={text} is not a number, true, false or a list such as [1,2]. Give one."
        ) from None


def _sizes(name: str, text: str) -> list[Dimension]:
    sizes: list[Dimension] = []
    for axis, word in enumerate(_names([text.strip("[]()")])):
        if word in ("?", "None", "-1"):
            sizes.append(f"{name.removesuffix(':0')}_axis{axis}" if axis else "batch")
        elif word.isdecimal() or word.isidentifier():
            sizes.append(int(word) if word.isdecimal() else word)
        else:
            raise RefusedError(
                f"--shape {name}={text} has '{word}', which is neither a size nor a name. Write it as 1,time,40."
            )
    return sizes


_PARSERS: Mapping[str, Callable[[list[str]], object]] = {
    "inputs": _names,
    "outputs": _names,
    "set": _by_name("--set", _constant),
    "shape": _by_name("--shape", _sizes),
    "tolerances": _by_name("--tolerance", _limits),
    "providers": _providers,
    "targets": _targets,
    "provider_options": _provider_options,
    "reports": list,
}
"""The flags that may be repeated. Each parser gets all the texts that were given."""

_TYPES: Mapping[str, type] = {
    **dict.fromkeys(("weights", "custom_objects", "script", "data", "baseline", "labelled", "previous"), Path),
    **dict.fromkeys(("opset", "seed"), int),
    **dict.fromkeys(("atol", "rtol", "timeout", "time_limit", "memory_limit"), float),
    **dict.fromkeys(("max_metric_drop", "max_slowdown", "max_growth"), float),
}
"""The flags that typer parses itself, other than text and switches."""
