"""The kinds of refusal that other code reacts to.

`inspect` uses them to work out a `convert` line, and `batch` to say what to do next.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from onnx_rnn.core.errors import RefusedError


class NoModelError(RefusedError):
    """A folder or an archive is undamaged, but holds no model."""


class DamagedError(RefusedError):
    """A model's file is cut short, corrupt, or a stand-in for the real one. No option helps: it takes another copy."""


class NeedsCodeError(RefusedError):
    """The model needs Python code. The remedy is `allow_code`, or a placeholder name for `custom_objects`."""

    @classmethod
    def undefined(cls, message: str) -> NeedsCodeError:
        """For a layer or function that only the user can supply."""
        return cls(message, remedy={"custom_objects": "CUSTOM_OBJECTS.py"})


class MisfitError(RefusedError):
    """Weights do not suit an architecture, or any model of a script."""


class SeveralSignaturesError(RefusedError):
    """A SavedModel has several signatures and no default. The remedy chooses the first."""


class PreprocessingError(RefusedError):
    """An op that prepares the input cannot be converted. The remedy's `inputs` start the model after that op."""


class CannotStreamError(RefusedError):
    """The model cannot run in chunks. If a node is to blame, `cause` names it and says what it does."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class RandomnessError(RefusedError):
    """The model draws random numbers at inference."""


class ActiveDropoutError(RandomnessError):
    """The random numbers are uniform, as those of dropout are, and no input controls them."""


def unknown_name(flag: str, name: str, known: Iterable[str]) -> RefusedError:
    known = list(dict.fromkeys(known))
    near = difflib.get_close_matches(name, known, n=3) or [other for other in known if other.endswith(f"/{name}")][:3]
    if near:
        advice = f"Did you mean {' or '.join(repr(other) for other in near)}?"
    else:
        advice = f"It has {', '.join(repr(other) for other in known[:10])}{' and others' if len(known) > 10 else ''}."
    return RefusedError(f"{flag} names '{name}', which the model does not have. {advice}")
