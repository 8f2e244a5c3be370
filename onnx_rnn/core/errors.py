"""The errors that onnx-rnn raises on purpose. Each one knows its exit status."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx_rnn.commands.shared.results import Conversion


class OnnxRnnError(Exception):
    """Base class of every error below. Raised itself, it marks a fault of the converter."""

    exit_status = 4


class RefusedError(OnnxRnnError):
    """Bad usage, or a damaged, unsafe or unsupported input. The message names the cause and the next step."""

    exit_status = 2


class VerificationError(OnnxRnnError):
    """The ONNX file was not shown to match. `conversion` describes the file that was kept, if there is one."""

    def __init__(self, message: str, conversion: Conversion | None = None) -> None:
        super().__init__(message)
        self.conversion = conversion


class DriftError(VerificationError):
    """The numbers disagree."""

    exit_status = 1


class UnverifiedError(VerificationError):
    """The comparison could not be made as asked."""

    exit_status = 3


def brief(error: BaseException, limit: int = 400) -> str:
    """A framework's error as one line that fits inside a message of ours."""
    text = " ".join(str(getattr(error, "message", None) or error).split()) or type(error).__name__
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
