"""Replace the Python bytecode in a configuration, such as that of a Lambda layer, with real functions.

A function from --custom-objects is preferred. The file's own bytecode is loaded only with --allow-code.
"""

from __future__ import annotations

import base64
import binascii
import dis
import keyword
import marshal
import sys
import types
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.refusals import NeedsCodeError
from onnx_rnn.from_tensorflow.files.keras_config import Config, objects

_RESUME_OPCODES = (151, 149, 128)
"""What a function starts with in Python 3.11 and 3.12, in 3.13, and in 3.14."""


def resolve_lambdas(config: Config, custom: dict[str, Any], scope: dict[str, Any], allow_code: bool) -> None:
    """Add each function to `custom` under a new name, and leave only that name in the configuration.

    `scope` holds the global names that the file's bytecode can use.
    """
    supplied = dict(custom)
    for kind, settings in objects(config):
        if kind == "Lambda":
            _drop_unneeded_code(settings)
        for key in list(settings):
            if function := _function_for(kind, settings, key, supplied, scope, allow_code):
                settings[key] = f"onnx_rnn_function_{len(custom)}"
                custom[settings[key]] = _disguised(function)
                if f"{key}_type" in settings:
                    settings[f"{key}_type"] = "function"
    for _, settings in objects(config):
        for word in (str(settings.get(key)) for key in ("name", "merge_mode", "padding")):
            if isinstance(custom.get(word), types.FunctionType):
                custom[word] = _disguised(custom[word])


def _drop_unneeded_code(settings: Config) -> None:
    """Remove the modules that a Lambda layer would import, and the function for its shape, which tracing finds too."""
    for key in ("module", "output_shape_module", "mask_module"):
        settings.pop(key, None)
    if _bytecode(settings.get("output_shape")) or settings.get("output_shape_type", "raw") != "raw":
        settings["output_shape"] = None
        if "output_shape_type" in settings:
            settings["output_shape_type"] = "raw"


def _function_for(
    kind: str, settings: Config, key: str, supplied: dict[str, Any], scope: dict[str, Any], allow_code: bool
) -> Callable[..., Any] | None:
    """The function that one setting of a layer stands for, or None if the setting is not code."""
    layer, value = str(settings.get("name")), settings[key]
    own_name = layer if key == "function" else f"{layer}_{key}"
    is_function = kind == "Lambda" and key in ("function", "mask")
    function: Callable[..., Any] | None = supplied.get(own_name)
    if is_function and callable(function):
        return function
    if (is_function or _is_marked_as_code(value)) and (parts := _bytecode(value, settings.get(f"{key}_type"))):
        return function or _load(parts, layer, own_name, scope | supplied, allow_code)
    if not (is_function and isinstance(value, str)):
        return None
    named: Callable[..., Any] | None = supplied.get(value)
    if not callable(named):
        raise NeedsCodeError.undefined(
            f"The Lambda layer '{layer}' calls a function named '{value}', which is not in the file. "
            "Define it in a Python file, and give that with --custom-objects."
        )
    return named


def _disguised(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that Keras does not see a plain function.

    Keras replaces any setting that equals the name of a plain function with that function, even a layer's own name.
    """
    return update_wrapper(partial(function), function)


def _is_marked_as_code(value: object) -> bool:
    return isinstance(value, dict) and value.get("class_name") == "__lambda__"


def _bytecode(value: Any, stated_type: str | None = None) -> list[Any] | None:
    """A function's code, defaults and closure, as any Keras stores them. None if `value` is not bytecode."""
    if isinstance(value, dict) and value.get("class_name") == "__tuple__":
        value = value.get("items") or value.get("config")
    if _is_marked_as_code(value):
        inner = value["config"]
        return (
            _bytecode(inner["value"]) if "value" in inner else [inner.get(k) for k in ("code", "defaults", "closure")]
        )
    if isinstance(value, list) and len(value) == 3 and isinstance(value[0], str):
        return value
    return [value, None, None] if isinstance(value, str) and stated_type == "lambda" else None


def _load(parts: list[Any], layer: str, own_name: str, scope: dict[str, Any], allow_code: bool) -> Callable[..., Any]:
    try:
        dump = base64.b64decode("".join(parts[0].split()), validate=True)
    except (binascii.Error, ValueError):
        dump = parts[0].encode("raw_unicode_escape")  # as Keras wrote it before 2.1
    is_plain = own_name.isidentifier() and not keyword.iskeyword(own_name)
    definition = f"'{own_name}'" if is_plain else f"globals()[{own_name!r}]"  # Keras's first default name is "lambda"
    supply = f"define it as {definition} in a Python file and give that with --custom-objects"
    if writer := _foreign_python(dump):
        running = ".".join(map(str, sys.version_info[:2]))
        raise NeedsCodeError.undefined(
            f"The Lambda function of '{layer}' is bytecode compiled for {writer}, which Python {running} cannot run, "
            f"even with --allow-code. To supply the function, {supply}."
        )
    if not allow_code:
        raise NeedsCodeError(
            f"The Lambda function of '{layer}' is Python bytecode, which could do anything. "
            f"If you trust the file, add --allow-code. Otherwise {supply}.",
            remedy={"allow_code": True},
        )
    try:
        defaults, closure = (None if part is None else tuple(_items(part)) for part in parts[1:])
        cells = closure and tuple(types.CellType(item) for item in closure)
        return types.FunctionType(marshal.loads(dump), scope, None, defaults, cells)
    except (EOFError, ValueError, TypeError) as error:
        raise RefusedError(
            f"The Lambda function of '{layer}' is damaged ({brief(error)}). Instead, {supply}."
        ) from error


def _items(sequence: Any) -> Any:
    if isinstance(sequence, dict):
        return sequence.get("items") or sequence["config"]
    return sequence


def _foreign_python(dump: bytes) -> str | None:
    """Which other Python made a marshalled code object, or None if this one did.

    The dump names no version, and running foreign bytecode can crash the interpreter. A code object starts
    with a number of 32-bit fields that depends on the version, and then its instructions as a string.
    """
    fields = next((count for count in (6, 5, 4) if _string_at(dump, 1 + 4 * count)), None)
    if fields != 5:
        return {4: "Python 2", 6: "Python 3.8 to 3.10"}.get(fields or 0, "another Python")
    instructions = _string_at(dump, 21)
    opcodes = list(instructions[::2])
    prologue = {dis.opmap["COPY_FREE_VARS"], dis.opmap["MAKE_CELL"]}
    if next((code for code in opcodes if code not in prologue), None) != dis.opmap["RESUME"]:
        is_recent = 0 in opcodes or opcodes[0] in _RESUME_OPCODES
        return "another version of Python 3" if is_recent else "Python 3.7 or older"
    # Each version follows an instruction with its own number of empty cache entries.
    caches: Any = dis._inline_cache_entries  # type: ignore[attr-defined]
    position = 0
    while position < len(opcodes):
        name = dis.opname[opcodes[position]]
        count = caches.get(name, 0) if isinstance(caches, dict) else caches[opcodes[position]]
        if name == "CACHE" or name.startswith("<") or any(opcodes[position + 1 : position + 1 + count]):
            return "another version of Python 3"
        position += 1 + count
    return None


def _string_at(dump: bytes, offset: int) -> bytes:
    if len(dump) <= offset + 5 or dump[offset] & 0x7F != ord("s"):
        return b""
    length = int.from_bytes(dump[offset + 1 : offset + 5], "little")
    return dump[offset + 5 : offset + 5 + length] if length < len(dump) else b""
