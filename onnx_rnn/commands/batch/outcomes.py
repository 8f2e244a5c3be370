"""What became of each model, and of the whole batch."""

from __future__ import annotations

import json
import traceback
from collections import Counter
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.jsonable import jsonable
from onnx_rnn.core.notes import Note
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.onnx_file.metadata import Layer

Status = Literal["verified", "ignored", "drift", "refused", "timeout", "memory", "unverified", "crash"]
EXIT_STATUSES: dict[Status, int] = {
    "verified": 0,
    "ignored": 0,
    "drift": 1,
    "refused": 2,
    "timeout": 2,
    "memory": 2,
    "unverified": 3,
    "crash": 4,
}
NextStep = Literal[
    "study_drift",
    "add_option",
    "supply_code",
    "replace_file",
    "raise_limit",
    "inspect",
    "make_it_run",
    "report_fault",
    "read_warnings",
    "use",
]
_CODE_OPTIONS = {"custom_objects", "script", "allow_code"}


@dataclass(frozen=True)
class Outcome:
    """What became of one model of a batch."""

    name: str
    status: Status
    message: str | None = None
    """Why it is not verified, and what to do next."""
    output: str | None = None
    """The ONNX file's path in the output folder. After drift, this is M.unverified.onnx."""
    source_format: str | None = None
    producer: str | None = None
    evidence: str | None = None
    max_error: float | None = None
    layers: list[Layer] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    seconds: float = 0.0
    peak_memory_bytes: int = 0
    unchanged: bool = False
    """An earlier run verified it, and nothing has changed since."""
    not_run: list[str] = field(default_factory=list)
    """The targets that it was written for, but that this machine lacks. It is not verified there."""
    next_step: NextStep | None = None
    """What to do about it. None if it was ignored."""
    remedy: dict[str, Any] = field(default_factory=dict)
    """The fields of `SourceOptions` that would get past its refusal."""
    command: str | None = None
    """The command for that step, to be run in the folder where the batch was started."""
    page: str | None = None
    """The path of its verification report, with the drift plots, in the output folder."""
    source_bytes: int | None = None
    output_bytes: int | None = None

    @property
    def failed(self) -> bool:
        return EXIT_STATUSES[self.status] != 0

    @property
    def summary(self) -> str:
        """One line: the message, or else the nodes that were written and the targets that did not run them."""
        nodes = Counter({layer.node: layer.op_type for layer in self.layers}.values())
        written = ", ".join(f"{count} {op_type}" for op_type, count in nodes.items()) or "plain ops"
        return self.message or written + (f"; not run on {', '.join(self.not_run)}" if self.not_run else "")

    @classmethod
    def of_refusal(cls, name: str, error: RefusedError) -> Outcome:
        remedy = jsonable(error.remedy)
        step: NextStep = "replace_file" if isinstance(error, DamagedError) else "inspect"
        if remedy:
            step = "supply_code" if remedy.keys() & _CODE_OPTIONS else "add_option"
        return cls(name, "refused", str(error), next_step=step, remedy=remedy)

    @classmethod
    def of_fault(cls, name: str, error: Exception) -> Outcome:
        """The outcome of an unexpected exception, whose traceback is printed."""
        traceback.print_exception(error)
        fault = f"{type(error).__name__}: {brief(error)}"
        return cls(name, "crash", f"This is a fault in onnx-rnn. {fault} Please report it, with --verbose.")

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(document: bytes) -> Outcome:
        """Raises ValueError if the document is not an outcome."""
        # pydantic's own JSON parser rejects file names that are not UTF-8.
        return TypeAdapter(Outcome).validate_python(json.loads(document))


@dataclass(frozen=True)
class OtherFiles:
    """The files with one ending that are no part of any model."""

    ending: str | None
    """Such as ".csv", or "" for files without one. None stands for all the endings that are not listed."""
    count: int
    total_bytes: int
    examples: list[str]
    """The first few of their paths in the folder."""


@dataclass(frozen=True)
class Batch:
    """The result of `batch`: the outcome of every model, and the folder that holds the files and reports."""

    folder: Path
    models: list[Outcome]
    seconds: float
    finished: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    """The date and time, in ISO 8601."""
    other_files: list[OtherFiles] = field(default_factory=list)

    JSON_PROPERTIES = ("counts",)

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(outcome.status for outcome in self.models)
        return {status: found[status] for status in EXIT_STATUSES if found[status]}

    @property
    def exit_status(self) -> int:
        """The highest exit status of any model."""
        return max((EXIT_STATUSES[outcome.status] for outcome in self.models), default=0)

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def headline(self) -> str:
        unchanged = sum(outcome.unchanged and outcome.status == "verified" for outcome in self.models)
        return ", ".join(
            f"{count} {status}" + (f" ({unchanged} unchanged)" if status == "verified" and unchanged else "")
            for status, count in self.counts.items()
        )
