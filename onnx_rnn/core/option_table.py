"""Every option that more than one command takes, defined once.

The key in `OPTIONS` is the option's name as a Python keyword, in a manifest and in `[tool.onnx-rnn]`. A command gets
the flag of each of these keywords that its function takes.
"""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import AfterValidator, Field, JsonValue, TypeAdapter, ValidationError

from onnx_rnn.core.errors import RefusedError

FIRST_OPSET, DEFAULT_OPSET = 14, 17
DEFAULT_TIMEOUT = 600.0
DEFAULT_TIME_LIMIT = 600.0
DEFAULT_MEMORY_LIMIT = 8.0

TargetName = Literal["openvino", "tract", "web", "webgpu", "cuda", "tensorrt", "arm64"]
TARGET_NAMES: tuple[str, ...] = get_args(TargetName)

_Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
_Limit = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _size_name(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("a size is a number or a word")
    return name


def plain_value(value: object) -> object:
    """From Python, any iterable may stand for a list, and a NumPy number for a number."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: plain_value(item) for key, item in value.items()}
    return list(map(plain_value, value)) if isinstance(value, Iterable) and not isinstance(value, str) else value


@dataclass(frozen=True)
class Values:
    """The values that an option may have."""

    annotation: Any
    """Their type, for pydantic."""
    wording: str
    """The same for people. It completes the sentence "Give ..."."""

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation)

    def allow(self, value: object) -> bool:
        try:
            self._adapter.validate_python(plain_value(value), strict=True)
        except ValidationError:
            return False
        return True


TEXT = Values(_Text, "text in quotes")
_SWITCH = Values(bool, "true or false")
_NAMES = Values(list[_Text], 'a list such as ["a", "b"]')
_LIMIT = Values(_Limit | None, "a number that is finite and not negative")
_POSITIVE = Values(_Positive, "a finite number, which must be positive")
_RATIO = Values(_Positive | None, "a positive ratio, such as 1.5")
_SHARE = Values(Annotated[float, Field(ge=0, lt=1)] | None, "a share from 0 to below 1, such as 0.01 for 1%")
_SEED = Values(Annotated[int, Field(ge=0)], "a whole number that is not negative")
_OPSET = Values(Annotated[int, Field(ge=FIRST_OPSET, le=28)], "an opset from 14 to 28")
_SECONDS = Values(Annotated[float, Field(gt=0)], "a positive number of seconds")
_CONSTANTS = Values(dict[str, JsonValue], "a table such as { keep_prob = 1.0 }")
_SHAPES = Values(
    dict[str, list[int | Annotated[str, AfterValidator(_size_name)]]], 'a table such as { x = [1, "time", 40] }'
)
_NAMED_LIMITS = Values(
    dict[str, dict[Literal["atol", "rtol"], _Limit]],
    "an atol or an rtol for each name, finite and not negative, as in logits = { atol = 1e-4 }",
)
_PER_PROVIDER = Values(dict[str, dict[str, Any]], 'options for each provider, as in {"cuda": {"device_id": 1}}')
_TARGETS = Values(list[TargetName], f"a list of targets, which are {', '.join(TARGET_NAMES)}")
_PATHS = Values(list[Any], "a list of paths")


@dataclass(frozen=True)
class Option:
    flag: str
    metavar: str | None
    values: Values
    help: str


# fmt: off
OPTIONS: Mapping[str, Option] = {
    # How to read a source: the fields of SourceOptions.
    "inputs": Option("--inputs", "A,B", _NAMES, "Start the model at these tensors or layers."),
    "outputs": Option("--outputs", "C,D", _NAMES, "End the model at these tensors or layers."),
    "set": Option("--set", "NAME=VALUE", _CONSTANTS, "Replace an input by a constant."),
    "shape": Option("--shape", "NAME=1,time,40", _SHAPES, "An input's sizes. A word stands for a free size."),
    "signature": Option("--signature", "KEY", TEXT, "Which signature of a SavedModel or a TFLite file to read."),
    "weights": Option("--weights", "FILE", TEXT, "The weights for an architecture or a graph."),
    "custom_objects": Option("--custom-objects", "FILE.py", TEXT, "A file that defines the custom layers. It is run."),
    "script": Option("--script", "FILE.py|.ipynb", TEXT, "The code that built the model. Its definitions are run."),
    "allow_code": Option("--allow-code", None, _SWITCH, "Run the bytecode of Lambda layers."),
    "keras_version": Option("--keras-version", "X.Y.Z", TEXT, "The version of Keras that saved the model."),
    # What to write.
    "opset": Option("--opset", "N", _OPSET, f"The ONNX opset, from 14 to 28 ({DEFAULT_OPSET})."),
    "require_canonical": Option("--require-canonical", None, _SWITCH, "Refuse a model that needs a loop in ONNX."),
    "streaming": Option("--streaming", None, _SWITCH, "Take the input in chunks, passing each state in and out."),
    "decoder": Option("--decoder", "INPUT", TEXT, "Also write an encoder, and a step that reads one token of INPUT."),
    "targets": Option("--target", "T,...", _TARGETS, f"Where the file must be right: {', '.join(TARGET_NAMES)}."),
    # How to verify.
    "data": Option("--data", "FILE", TEXT, "Your own inputs, as .npz, .npy or CSV."),
    "seed": Option("--seed", "N", _SEED, "The seed of the generated test inputs (0)."),
    "atol": Option("--atol", "X", _LIMIT, "The absolute tolerance (1e-5)."),
    "rtol": Option("--rtol", "X", _LIMIT, "The relative tolerance (1e-4)."),
    "tolerances": Option("--tolerance", "NAME=ATOL[,RTOL]", _NAMED_LIMITS, "The tolerance of one output or layer."),
    "providers": Option("--provider", "cpu,cuda,...", _NAMES, "The ONNX Runtime providers that must run the model."),
    "provider_options": Option("--provider-option", "cuda:KEY=VALUE", _PER_PROVIDER, "An option of a provider."),
    "allow_fallback": Option("--allow-fallback", None, _SWITCH, "Accept a missing provider, or nodes left on the CPU."),
    "timeout": Option("--timeout", "SECONDS", _SECONDS, f"How long one load or run may take ({DEFAULT_TIMEOUT:g})."),
    "require_gpu_reference": Option("--require-gpu-reference", None, _SWITCH, "Exit 3 unless a GPU ran the original."),
    "baseline": Option("--baseline", "REPORT.json", TEXT, "Exit 1 if an error has grown markedly since this report."),
    "reports": Option("--report", "FILE", _PATHS, "Write a report: .json, .xml (JUnit), .md or .html."),
    # Whether a model may replace another.
    "labelled": Option("--labelled", "FILE", TEXT, "Inputs and their labels, as .npz or CSV, to score the model on."),
    "previous": Option("--previous", "OLD.onnx", TEXT, "The model that this one replaces, or a folder of those."),
    "max_metric_drop": Option("--max-metric-drop", "X", _SHARE, "Accuracy may fall, or an error grow, by this (0.01)."),
    "max_slowdown": Option("--max-slowdown", "RATIO", _RATIO, "How many times as long as --previous it may take."),
    "max_growth": Option("--max-growth", "RATIO", _RATIO, "How many times as large as --previous it may be."),
    # The limits of a batch.
    "time_limit": Option("--time-limit", "SECONDS", _POSITIVE, f"Time for each model ({DEFAULT_TIME_LIMIT:g})."),
    "memory_limit": Option("--memory-limit", "GIB", _POSITIVE, f"Memory for each model ({DEFAULT_MEMORY_LIMIT:g})."),
}
# fmt: on


def check_keywords(**keywords: object) -> None:
    """Refuse a wrong value that was given to a function, or as a flag."""
    for name, value in keywords.items():
        option = OPTIONS[name]
        if option.values is not _SWITCH and not option.values.allow(value):  # in Python, anything is true or false
            raise RefusedError(f"{option.flag} cannot be {value!r}. Give {option.values.wording}.")


def check_keys(where: str, table: Collection[str], known: Collection[str]) -> None:
    """Refuse a key of a TOML table that is not one of `known`, and suggest the closest one."""
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            advice = f"Did you mean '{close[0]}'?" if close else f"Its keys are {', '.join(known)}."
            raise RefusedError(f"{where} has the unknown key '{key}'. {advice}")


def check_table(where: str, table: Mapping[str, object], known: Collection[str]) -> None:
    """Refuse an unknown key or a wrong value in a TOML table. A known key that is not an option takes text."""
    check_keys(where, table, known)
    for key, value in table.items():
        values = OPTIONS[key].values if key in OPTIONS else TEXT
        if not values.allow(value):
            raise RefusedError(f"{where} has a wrong value for '{key}'. Give {values.wording}.")
