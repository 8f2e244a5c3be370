"""Each shared flag reaches the public function as the keyword of the same option."""

import inspect
from pathlib import Path

import pytest
import typer

import onnx_rnn
from onnx_rnn.cli.app import app
from onnx_rnn.core.option_table import OPTIONS
from onnx_rnn.core.options import SourceOptions, option_words
from tests.helpers.commands import cli

COMMANDS = typer.main.get_command(app).commands
ARGUMENTS = {"compare": ["a", "b"], "record": ["a", "-o", "b"]} | dict.fromkeys(
    ("rewrite", "optimize", "batch"), ("a", "-o", "b")
)
GIVEN = {
    "seed": (["3"], 3),
    "opset": (["15"], 15),
    "atol": (["1e-3"], 1e-3),
    "data": (["x.npy"], Path("x.npy")),
    "streaming": ([], True),
    "providers": (["cpu, cuda", "--provider", "webgpu"], ["cpu", "cuda", "webgpu"]),
    "provider_options": (["cuda:device_id=1"], {"cuda": {"device_id": "1"}}),
    "tolerances": (["y=1e-3,0"], {"y": {"atol": 1e-3, "rtol": 0}}),
    "reports": (["a,b.md"], ["a,b.md"]),
    "time_limit": (["5"], 5.0),
}


def keywords_for(monkeypatch, command, *words):
    """What the command would call its function with."""
    seen = {}

    def spy(*arguments, **keywords):
        seen.update(keywords)
        raise onnx_rnn.RefusedError("seen")

    monkeypatch.setattr(onnx_rnn, command, spy)
    result = cli(command, *ARGUMENTS.get(command, ["a"]), *words)
    assert "seen" in result.stderr, result.output
    return seen


@pytest.mark.parametrize("command", COMMANDS)
def test_every_shared_flag_arrives_parsed(monkeypatch, command):
    flags = {flag for parameter in COMMANDS[command].params for flag in parameter.opts}
    taken = set(inspect.signature(getattr(onnx_rnn, command)).parameters) & set(OPTIONS)
    assert {OPTIONS[name].flag for name in taken} <= flags
    given = {name: GIVEN[name] for name in GIVEN if OPTIONS[name].flag in flags}
    words = [word for name, (texts, _) in given.items() for word in (OPTIONS[name].flag, *texts)]
    seen = keywords_for(monkeypatch, command, *words)
    assert {name: seen[name] for name in seen if name in OPTIONS} == {name: value for name, (_, value) in given.items()}


def test_options_come_back_from_their_own_words(monkeypatch):
    options = SourceOptions(
        inputs=["x", "n"],
        outputs=["y"],
        set={"keep": 1.0, "training": False, "sizes": [1, 2]},
        shape={"x": [1, "time", 4]},
        signature="my key",
        weights=Path("w.h5"),
        custom_objects=Path("c.py"),
        allow_code=True,
        keras_version="2.2.4",
    )
    assert keywords_for(monkeypatch, "convert", *option_words(options))["options"] == options


@pytest.mark.parametrize("command", ["convert", "verify", "rewrite", "compare", "optimize", "bench", "batch"])
def test_an_empty_provider_is_refused_by_every_command(command):
    result = cli(command, *ARGUMENTS.get(command, ["a"]), "--provider", " ,")
    assert result.exit_code == 2 and "--provider is empty" in result.stderr
