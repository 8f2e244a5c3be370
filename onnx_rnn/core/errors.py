"""The errors that onnx-rnn raises on purpose. Each one knows its exit status."""

from __future__ import annotations

from typing import Any


class OnnxRnnError(Exception):
    """The base class of our errors. An error of exactly this class is a bug in onnx-rnn."""

    exit_status = 4


class RefusedError(OnnxRnnError):
    """Bad usage, or a damaged, unsafe or unsupported input. The message names the cause and the next step.

    `remedy` holds the fields of `SourceOptions` that would get past the refusal, if any are known. Code that reacts to
    a refusal looks at that and at the subclasses in `refusals.py`, never at the message.
    """

    exit_status = 2

    def __init__(self, *args: object, remedy: dict[str, Any] | None = None) -> None:
        super().__init__(*args)
        self.remedy = remedy or {}


class VerificationError(OnnxRnnError):
    """The result was not shown to match the original.

    If `convert` kept a file, `conversion` is the `onnx_rnn.Conversion` that describes it. Otherwise it is None.
    """

    def __init__(self, message: str, conversion: Any = None) -> None:
        super().__init__(message)
        self.conversion = conversion


class DriftError(VerificationError):
    """The numbers disagree."""

    exit_status = 1


class UnverifiedError(VerificationError):
    """The comparison could not be made as asked."""

    exit_status = 3


def brief(error: BaseException | str, limit: int = 400) -> str:
    """Another library's error as one line, short enough to quote in a message of ours."""
    text = " ".join(str(getattr(error, "message", None) or error).split()) or type(error).__name__
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
