"""What to do next about each model, and the command that does it."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, replace
from typing import Any

from onnx_rnn.commands.batch.jobs import Job, Settings
from onnx_rnn.commands.batch.outcomes import Batch, NextStep, Outcome, Status
from onnx_rnn.commands.batch.paths import relative
from onnx_rnn.core.option_table import DEFAULT_TIMEOUT, OPTIONS
from onnx_rnn.core.options import SourceOptions, option_words
from onnx_rnn.core.text import printable


@dataclass(frozen=True)
class Step:
    title: str
    advice: str


STEPS: dict[NextStep, Step] = {
    "study_drift": Step(
        "Find out why the numbers differ",
        "Do not ship these files. The plots show the layer and the step where the difference starts. "
        "The command repeats the check.",
    ),
    "add_option": Step(
        "Add an option",
        "Check that the suggested value is the one that you want, and replace any name in capitals. "
        "To keep the option for the next batch, put it in a manifest.",
    ),
    "supply_code": Step(
        "Supply the model's code",
        "These models need Python code, which the command runs, so use it only on code that you trust. "
        "Replace any name in capitals by your own file.",
    ),
    "replace_file": Step(
        "Replace a damaged file",
        "These files are damaged or incomplete, and no option helps. Get another copy, and then convert that.",
    ),
    "raise_limit": Step(
        "Allow more time or memory",
        "Raise the limit and run the batch again. Or, if you trust the file, convert it alone, without those limits.",
    ),
    "inspect": Step(
        "Look at what is in the way",
        "Each message names the cause. The command shows what the file holds, and which options may help.",
    ),
    "make_it_run": Step(
        "Make the check possible",
        "These models were not shown to be right or wrong. Remove the cause that the message names, and convert again.",
    ),
    "report_fault": Step(
        "Report a crash",
        "A framework or onnx-rnn failed. The command shows the logs and the traceback for a bug report.",
    ),
    "read_warnings": Step(
        "Read the warnings, then use",
        "The numbers agree, but there is a warning, or a target that this machine could not run.",
    ),
    "use": Step("Ready to use", "The numbers agree. Each model says what it was compared with, and what was assumed."),
}
"""In the order in which they are shown."""

_OF_STATUS: dict[Status, NextStep] = {
    "verified": "use",
    "drift": "study_drift",
    "refused": "inspect",
    "timeout": "raise_limit",
    "memory": "raise_limit",
    "unverified": "make_it_run",
    "crash": "report_fault",
}
_FOR_VERIFY = ("atol", "rtol", "providers", "targets")
_FOR_CONVERT = ("opset", "require_canonical", "streaming", "data", "seed", *_FOR_VERIFY)


def with_next_step(job: Job, outcome: Outcome) -> Outcome:
    step = outcome.next_step or _OF_STATUS.get(outcome.status)
    if step == "use" and (outcome.not_run or any(note.kind == "warning" for note in outcome.notes)):
        step = "read_warnings"
    words = _words(job, outcome, step) if outcome.failed or outcome.not_run else []
    return replace(outcome, next_step=step, command=" ".join(map(_quoted, ["onnx-rnn", *words])) if words else None)


def by_next_step(batch: Batch) -> list[tuple[NextStep, list[Outcome]]]:
    groups = ((step, [outcome for outcome in batch.models if outcome.next_step == step]) for step in STEPS)
    return [(step, models) for step, models in groups if models]


def _words(job: Job, outcome: Outcome, step: NextStep | None) -> list[str]:
    settings = job.settings
    if outcome.output and step in ("study_drift", "read_warnings"):
        return ["verify", relative(job.folder / outcome.output), *_flags(settings, _FOR_VERIFY)]
    source, options = relative(job.source), _option_words(settings.options, outcome.remedy)
    if step == "inspect":
        return ["inspect", source, *options]
    words = ["convert", source, "-o", relative(job.folder / job.output), *options, *_flags(settings, _FOR_CONVERT)]
    if settings.time_limit > DEFAULT_TIMEOUT:
        words += [OPTIONS["timeout"].flag, str(settings.time_limit)]
    return [*words, "--verbose"] if step == "report_fault" else words


def _option_words(options: SourceOptions, remedy: dict[str, Any]) -> list[str]:
    options = replace(options, **remedy)
    paths = {name: getattr(options, name) for name in ("weights", "custom_objects", "script")}
    shown: dict[str, Any] = {name: relative(path) for name, path in paths.items() if path}
    return option_words(replace(options, **shown))


def _flags(settings: Settings, names: tuple[str, ...]) -> list[str]:
    """The flags for those of the named settings that are not at their defaults."""
    words, defaults = [], Settings()
    for name in names:
        value, option = getattr(settings, name), OPTIONS[name]
        if name in ("providers", "targets"):
            words += [option.flag, ",".join(value)] if len(value) else []
        elif option.metavar is None:
            words += [option.flag] if value else []
        elif value != getattr(defaults, name):
            words += [option.flag, relative(value) if name == "data" else str(value)]
    return words


def _quoted(word: str) -> str:
    """A word for a POSIX shell. Characters that a page or a terminal cannot show are written as `$'\\033'`."""
    if printable(word) == word:
        return shlex.quote(word)
    plain = (char if printable(char) == char and char not in "\\'" else _octal(char) for char in word)
    return f"$'{''.join(plain)}'"


def _octal(char: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in os.fsencode(char))
