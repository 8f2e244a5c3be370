"""Make a command that has the flags of the public function behind it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import typer

from onnx_rnn.cli import flags
from onnx_rnn.cli.terminal import Terminal, guarded
from onnx_rnn.core.option_table import OPTIONS
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.gate.settings import GateKeywords


def command(
    function: Callable[..., object], *, helps: Mapping[str, str] | None = None, more: Sequence[inspect.Parameter] = ()
) -> Callable[[Callable[..., int]], Callable[..., None]]:
    """Decorate `body(terminal, ITS OWN ARGUMENTS, **keywords) -> exit status`, which calls `function`.

    Each keyword of `function` that is in the table of options becomes a flag, and reaches the body parsed, in
    `keywords`. `helps` replaces the help of some of these. The flags in `more` reach the body as they were given.
    """
    taken = inspect.signature(function).parameters
    shared = [
        name for name in (*taken, *(GateKeywords.__annotations__ if "keywords" in taken else ())) if name in OPTIONS
    ]
    of_source = flags.SOURCE_OPTIONS if "options" in taken else []

    def decorate(body: Callable[..., int]) -> Callable[..., None]:
        @functools.wraps(body)
        def run(as_json: bool, verbose: bool, **values: Any) -> None:
            def work(terminal: Terminal) -> int:
                keywords = flags.parse({name: values.pop(name) for name in shared})
                if of_source:
                    keywords["options"] = SourceOptions(**flags.parse({name: values.pop(name) for name in of_source}))
                return body(terminal, **values, **keywords)

            raise typer.Exit(guarded(work, as_json=as_json, verbose=verbose))

        parameters = [
            *_parameters(body)[1:],
            *(flags.parameter(name, None, text=(helps or {}).get(name)) for name in shared),
            *(flags.parameter(name, "Reading the source") for name in of_source),
            *more,
            *_parameters(_output_flags),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    found = inspect.signature(function, eval_str=True).parameters.values()
    return [one.replace(kind=one.KEYWORD_ONLY) for one in found if one.kind is not one.VAR_KEYWORD]


def _output_flags(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the frameworks' logs, and tracebacks.")
    ] = False,
) -> None:
    """The flags of every command. Only this signature is used."""
