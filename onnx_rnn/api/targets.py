"""Keep a command from writing over what it reads."""

from __future__ import annotations

import os
from pathlib import Path

from onnx_rnn.errors import RefusedError


def refuse_overwriting(target: Path, *read: object) -> None:
    """`read` may hold anything. Its paths count, and so does all that lies in their folders or shares their prefix."""
    written = target.resolve()
    for path in (Path(item).resolve() for item in read if isinstance(item, str | os.PathLike)):
        is_part = written.is_relative_to(path) or str(written).startswith(f"{path}.")
        if (is_part and written.exists()) or path.is_relative_to(written):
            raise RefusedError(f"Writing '{target}' would replace one of the inputs. Choose another name with -o.")
