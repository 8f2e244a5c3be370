"""Turn the errors that a damaged file causes in a reader into a refusal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from onnx_rnn.core.errors import brief
from onnx_rnn.core.refusals import DamagedError


@contextmanager
def refusing_malformed(what: str) -> Iterator[None]:
    """Wrap only code that takes a file apart. Anywhere else, a KeyError or TypeError is a bug of ours."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DamagedError(
            f"{what} is damaged, or laid out in a way that onnx-rnn does not know ({type(error).__name__}: "
            f"{brief(error)}). Copy it again. If its own framework loads it, please report this."
        ) from error
