"""Results as plain JSON values."""

from __future__ import annotations

import math
from dataclasses import fields, is_dataclass
from pathlib import PurePath
from typing import Any


def jsonable(value: Any) -> Any:
    """A dataclass becomes a dictionary of the fields in its `repr`, and of its `JSON_PROPERTIES`.

    Infinity and NaN become None.
    """
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.repr]
        names += getattr(value, "JSON_PROPERTIES", ())
        return {name: jsonable(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath) else value
