"""What the public functions return."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from onnx_rnn.notes import Note
from onnx_rnn.verification.metadata import Layer
from onnx_rnn.verification.probes import InputSpec
from onnx_rnn.verification.report import Report


@dataclass(frozen=True)
class Conversion:
    path: Path
    """The ONNX file. If it failed verification, this is M.unverified.onnx."""
    reference_path: Path | None
    source_format: str
    producer: str
    inputs: list[InputSpec]
    outputs: list[str]
    layers: list[Layer]
    notes: list[Note]
    report: Report | None
    """None if the original would not run."""
