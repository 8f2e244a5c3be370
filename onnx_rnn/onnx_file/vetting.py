"""Check what an ONNX file would make the runtime open, before the runtime sees it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import onnx

from onnx_rnn.core import files
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.refusals import DamagedError


def vet_model(model: onnx.ModelProto, path: Path) -> None:
    """Refuse a model that holds compiled code, or keeps its weights anywhere but in its own folder."""
    if files.NOT_UTF8.search(str(path.absolute())):
        raise RefusedError(f"The path '{path}' is not in UTF-8, as ONNX needs. Rename the file or its folder.")
    for message in _messages(model):
        if isinstance(message, onnx.TensorProto):
            if message.data_location == onnx.TensorProto.EXTERNAL or message.external_data:
                _vet_external(message, path)
        elif isinstance(message, onnx.NodeProto | onnx.ValueInfoProto):
            names = [message.name]
            if isinstance(message, onnx.NodeProto):
                names += [message.op_type, *message.input, *message.output]
                if not message.output:
                    raise RefusedError(f"'{path}' is damaged: a node in it has no output. Convert the source again.")
                if message.op_type == "EPContext":
                    raise RefusedError(
                        f"'{path}' holds a provider's compiled code, which cannot be vetted. "
                        "Verify the model that it was compiled from."
                    )
            if not all(isinstance(name, str) for name in names):  # protobuf gives bytes for what is not UTF-8
                raise DamagedError(f"'{path}' is damaged: a name in it is not text. Convert the source again.")


def external_files(model: onnx.ModelProto, path: Path) -> set[Path]:
    """The files beside a vetted model in which it keeps weights."""
    tensors = (message for message in _messages(model) if isinstance(message, onnx.TensorProto))
    return {
        path.parent / entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"
    }


def _messages(model: onnx.ModelProto) -> Iterator[Any]:
    """Every part of the model, wherever it is nested: tensors also hide in attributes, subgraphs and functions."""
    pending: list[Any] = [model]
    while pending:
        yield (message := pending.pop())
        if not isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
            for field, value in message.ListFields():
                if field.message_type is not None:
                    pending += [value] if hasattr(value, "ListFields") else value


def _vet_external(tensor: onnx.TensorProto, path: Path) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")

    def refuse(problem: str, remedy: str) -> RefusedError:
        return RefusedError(f"'{path}' keeps the weights '{tensor.name}' in {location!r}, which {problem}. {remedy}")

    outside = refuse("is not a plain path inside the model's folder", "Do not use this file; convert the source again.")
    if not isinstance(location, str) or len(entries) != len(tensor.external_data):
        raise outside
    written = PureWindowsPath(location)  # it knows both kinds of separator, and drives
    # ONNX Runtime takes a location with * for an address in memory.
    if not location or written.anchor or ".." in written.parts or any(char in location for char in "*\0"):
        raise outside
    try:
        target = (path.parent / location).resolve()
        if not any(target.is_relative_to(folder) for folder in (path.parent.resolve(), path.resolve().parent)):
            raise outside
        if not target.is_file():
            raise refuse("is missing", "Copy that file along with the model.")
        offset, length = (int(entries.get(key, 0)) for key in ("offset", "length"))
    except (OSError, ValueError, RuntimeError):
        raise refuse("cannot be read as the model says", "Convert the source again.") from None
    if min(offset, length) < 0 or offset + length > target.stat().st_size:
        raise refuse("is too short for them", "Copy that file again.")
