"""What the public functions return."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Note
from onnx_rnn.gate.report import Report
from onnx_rnn.onnx_file.metadata import Layer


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
