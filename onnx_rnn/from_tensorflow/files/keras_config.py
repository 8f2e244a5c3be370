"""Parse the JSON configuration of a Keras model, and walk through it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from onnx_rnn.core import limits
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.refusals import DamagedError

Config = dict[str, Any]


def parse(document: str | bytes) -> Config:
    return as_architecture(parse_json(document))


def parse_json(document: str | bytes) -> Any:
    """Accepts any Unicode encoding, a byte-order mark, and JSON that was encoded again as a string."""
    if len(document) > limits.CONFIG_BYTES:
        raise RefusedError(
            f"The architecture is larger than the limit of {limits.CONFIG_BYTES:,} bytes. Check the file."
        )
    config: Any = document
    try:
        while isinstance(config, str | bytes):
            config = json.loads(config.removeprefix("\ufeff") if isinstance(config, str) else config)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise DamagedError(
            f"The architecture is damaged or cut short: it is not valid JSON ({error}). Copy it again."
        ) from None
    _check_depth(config)
    return config


def as_architecture(config: Any) -> Config:
    if isinstance(config, dict) and "class_name" not in config and isinstance(config.get("layers"), list):
        config = {"class_name": "Model" if "input_layers" in config else "Sequential", "config": config}  # get_config()
    if not (isinstance(config, dict) and "class_name" in config and isinstance(config.get("config"), dict | list)):
        raise RefusedError("This JSON is not a Keras architecture. Give the output of `model.to_json()`.")
    return config


def _check_depth(config: object) -> None:
    level = [config]
    for _ in range(limits.CONFIG_DEPTH):
        level = [child for item in level for child in members(item)]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> RefusedError:
    return RefusedError(
        f"The architecture nests deeper than the limit of {limits.CONFIG_DEPTH} levels. Flatten the model."
    )


def members(item: object) -> list[Any]:
    """The values of a dictionary or the items of a list. Anything else has none."""
    return list(item.values()) if isinstance(item, dict) else item if isinstance(item, list) else []


def dictionaries(item: object) -> Iterator[Config]:
    """Every dictionary, outermost first. The caller may edit each one before its members are visited."""
    if isinstance(item, dict):
        yield item
    for member in members(item):
        yield from dictionaries(member)


def objects(config: Config) -> Iterator[tuple[str, Config]]:
    """The class name and the settings of every serialized object."""
    for entry in dictionaries(config):
        if isinstance(entry.get("class_name"), str) and isinstance(entry.get("config"), dict):
            yield entry["class_name"], entry["config"]


def top_layers(config: Config) -> list[Config]:
    body = config["config"]
    listed = body if isinstance(body, list) else body.get("layers")
    entries = listed if isinstance(listed, list) else []
    return [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("config"), dict)]


def is_keras3(config: Config) -> bool:
    return any(
        name in ("__keras_tensor__", "DTypePolicy", "FloatDTypePolicy") or "batch_shape" in settings
        for name, settings in objects(config)
    )
