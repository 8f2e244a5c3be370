"""Run the command line inside the test's process, and read what a command reports."""

import json
import shlex

from typer.testing import CliRunner

from onnx_rnn.cli.app import app


def cli(*words):
    """Run `onnx-rnn WORDS...`. The result has `exit_code`, `stdout`, `stderr` and `output`."""
    return CliRunner().invoke(app, [str(word) for word in words])


def cli_json(*words):
    """Run a command with `--json`. Returns its exit status and its document."""
    result = cli(*words, "--json")
    document = json.loads(result.stdout)
    assert document["exit_status"] == result.exit_code
    return result.exit_code, document


def run_line(line):
    """Run an `onnx-rnn` command that is written as a line for a shell."""
    program, *words = shlex.split(line, comments=True)
    assert program == "onnx-rnn"
    return cli(*words)


def assert_refused(source, words, *flags):
    """Converting `source` exits with status 2, has `words` in its error, and writes no file."""
    before = set(source.parent.iterdir())
    result = cli("convert", source, "-o", source.with_name("model.onnx"), *flags)
    assert result.exit_code == 2, result.output
    assert words in result.stderr
    assert set(source.parent.iterdir()) == before


def said(result, kind=None):
    """The notes of a result or report as one text: all of them, or those of one kind."""
    return " ".join(note.text for note in result.notes if kind in (None, note.kind))
