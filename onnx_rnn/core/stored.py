"""Read the JSON documents of our stored formats, each of which is described by a pydantic model."""

from __future__ import annotations

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from onnx_rnn.core.errors import RefusedError, brief

Document = TypeVar("Document", bound=BaseModel)


class _Versioned(BaseModel):
    version: int


def read_document(model: type[Document], text: str | bytes, newest: int, what: str, advice: str) -> Document:
    """Refuses a damaged document, and one whose version is above `newest`.

    `what` starts the message, as in "The baseline 'b.json'". `advice` says how to get a sound document.
    """
    try:
        value = json.loads(text)  # pydantic's own parser rejects the names of files that are not in UTF-8
        if (version := _Versioned.model_validate(value).version) > newest:
            raise RefusedError(f"{what} is of format version {version}. Upgrade onnx-rnn to read it.")
        return model.model_validate(value)
    except (ValueError, RecursionError) as error:
        problem = first_problem(error) if isinstance(error, ValidationError) else brief(error)
        raise RefusedError(f"{what} is damaged, or is something else ({problem}). {advice}") from error


def first_problem(error: ValidationError) -> str:
    """Where the first wrong value is and what is wrong with it, as in "tolerance.atol: Field required"."""
    problem = error.errors()[0]
    return brief(": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]])))
