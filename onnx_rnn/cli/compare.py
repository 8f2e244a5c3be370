"""`onnx-rnn compare`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from onnx_rnn.cli import flags
from onnx_rnn.cli.summaries import show_notes
from onnx_rnn.cli.terminal import Terminal, plain
from onnx_rnn.commands.compare import command as api
from onnx_rnn.commands.compare.results import Contrast, LayerPair
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.onnx_file.layers import is_onnx

_VERDICTS = {"same": (0, "bold green"), "different": (1, "bold red"), "undecided": (3, "bold yellow")}
_SINGLE = {"signature": str, "weights": Path, "custom_objects": Path, "keras_version": str}
# In a list of tensors, "a:0" is the first output of a node called a.
_PREFIX, _PREFIX_OF_NAME = re.compile(r"([abAB]):"), re.compile(r"([abAB]):(?!\d+\s*($|[,=]))")


def _flag(name: str, metavar: str, text: str) -> Any:
    panel = "Reading the sources (a: or b: before a value limits it to one side)"
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Values = list[str] | None


@flags.command
def compare(
    terminal: Terminal,
    a: Annotated[Path, typer.Argument(help="A source or an ONNX file.")],
    b: Annotated[Path, typer.Argument(help="Another.")],
    inputs: Annotated[Values, _flag("--inputs", "X,Y", "Tensors or layers to start from.")] = None,
    outputs: Annotated[Values, _flag("--outputs", "X,Y", "Tensors or layers to end at.")] = None,
    pins: Annotated[Values, _flag("--set", "NAME=VALUE", "Pin an input to a constant.")] = None,
    shapes: Annotated[Values, _flag("--shape", "NAME=1,time,40", "Fix or free an input's sizes.")] = None,
    signature: Annotated[Values, _flag("--signature", "KEY", "Which signature of a SavedModel.")] = None,
    weights: Annotated[Values, _flag("--weights", "FILE", "Weights for an architecture or graph.")] = None,
    custom_objects: Annotated[Values, _flag("--custom-objects", "FILE.py", "Defines custom layers. It is run.")] = None,
    keras_version: Annotated[Values, _flag("--keras-version", "X.Y.Z", "The Keras that wrote it.")] = None,
    allow_code: Annotated[bool, typer.Option("--allow-code", help="Run the bytecode of both sides' Lambdas.")] = False,
    data: flags.Data = None,
    seed: flags.Seed = 0,
    atol: flags.Atol = None,
    rtol: flags.Rtol = None,
    provider: flags.Providers = None,
) -> int:
    """Say whether two models compute the same (exit 0) or not (exit 1), and where they part."""
    given = {"inputs": inputs, "outputs": outputs, "pins": pins, "shapes": shapes, "signature": signature}
    given |= {"weights": weights, "custom_objects": custom_objects, "keras_version": keras_version}
    # What is meant for both sides passes over an ONNX file, if the other side can use it.
    shares = [not is_onnx(path) or (is_onnx(a) and is_onnx(b)) for path in (a, b)]
    options_a, options_b = (_options(side, given, allow_code, share) for side, share in zip("ab", shares, strict=True))
    result = api.compare(
        a,
        b,
        options_a=options_a,
        options_b=options_b,
        data=data,
        seed=seed,
        atol=atol,
        rtol=rtol,
        providers=flags.provider_names(provider),
    )
    _show(terminal, result)
    terminal.document(comparison=result)
    return _VERDICTS[result.verdict][0]


def _options(side: str, given: dict[str, Values], allow_code: bool, takes_shared: bool) -> SourceOptions:
    values: dict[str, Any] = {}
    for flag, texts in given.items():
        shared, own = [], []
        for text in texts or ():
            if not (prefix := (_PREFIX if flag in _SINGLE else _PREFIX_OF_NAME).match(text)):
                shared += [text] * takes_shared
            elif prefix[1].lower() == side:
                own.append(text[2:])
        chosen = [*shared, *own] if flag in ("pins", "shapes") else own or shared
        values[flag] = (_SINGLE[flag](chosen[-1]) if chosen else None) if flag in _SINGLE else chosen
    return flags.source_options(**values, allow_code=allow_code and takes_shared)


def _outcome(pair: LayerPair) -> str:
    if pair.a is None or pair.b is None:
        return "no counterpart"
    cell = {True: "same cell", False: "different cells", None: "different sizes"}[pair.same_cell]
    if pair.same_cell is False and not (pair.differences or pair.mistakes):
        cell = "same structure, other weights"
    if pair.max_error is None:
        return cell
    since = "" if pair.first_step is None else f" from step {pair.first_step}"
    return f"{cell}; outputs {'agree' if pair.agrees else f'part{since}'}, by up to {pair.max_error:.1e}"


def _show(terminal: Terminal, result: Contrast) -> None:
    table = Table(box=None, padding=(0, 2, 0, 0))
    for title in ("", "A", "B", ""):
        table.add_column(title, overflow="fold")
    for difference in result.differences:
        table.add_row(*map(plain, (difference.what, difference.a, difference.b, "")))
    for pair in result.pairs:
        outcome = plain(_outcome(pair), "red" if pair.parts else "")
        table.add_row(plain("layer", "bold"), plain(pair.a or "-", "bold"), plain(pair.b or "-", "bold"), outcome)
        for difference in pair.differences:
            table.add_row(*map(plain, (f"  {difference.what}", difference.a, difference.b, "")))
    if table.row_count:
        terminal.results.print(table)
    show_notes(terminal, result.notes)
    for mistake in result.mistakes:
        names = ", ".join(f"'{pair.a}'" for pair in result.pairs if mistake in pair.mistakes)
        terminal.line(plain("Mistake: ", "bold yellow"), plain(f"In {names}. {mistake.explanation}"))
    label = f"{result.verdict.capitalize()}:".ljust(9)
    terminal.line(plain(label, _VERDICTS[result.verdict][1]), plain(result.explanation))
