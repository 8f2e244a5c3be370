"""Rewrite an architecture as TensorFlow.js reads it, and find what would keep TensorFlow.js from running it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from onnx_rnn.from_tensorflow.files.keras_config import Config, objects
from onnx_rnn.from_tensorflow.keras.tfjs.layers import ACTIVATIONS, IGNORED, SETTINGS, UNCHECKED
from onnx_rnn.from_tensorflow.keras.wiring import references

_WORDS = ("activation", "recurrent_activation", "data_format", "padding")
_CANNOT_RUN = (
    ("reset_after", True),
    ("padding", "causal"),
)


def _snake_case(word: str) -> str:
    """TensorFlow.js takes "hardSigmoid" and "hard_sigmoid" alike, in keys and in values."""
    return re.sub(r"(?<=[a-z])[A-Z]", lambda capital: f"_{capital[0].lower()}", word)


def _with_plain_keys(settings: Config) -> Config:
    return {_snake_case(key): value for key, value in settings.items()}


def has_masks(config: Config) -> bool:
    return any(kind == "Masking" or settings.get("mask_zero") for kind, settings in objects(config))


class Translation:
    """`config` is the architecture for tf-keras, with every default spelt out."""

    def __init__(self, architecture: Config, weight_names: Iterable[str]) -> None:
        self.obstacles: list[str] = []
        """Why TensorFlow.js cannot run the file as it is."""
        self.foreign: list[str] = []
        """The classes that it does not have."""
        self.unchecked: list[str] = []
        """What it has, but may compute in another way than Keras."""
        self.differences: list[str] = []
        """Where it reads a setting in another way than Keras."""
        self._scopes: set[str] = set()
        self.config = self._entry(architecture)
        self.obstacles += [
            f"it has no layer for the weight '{name}'"
            for name in weight_names
            if name.partition("/")[0] not in self._scopes
        ]

    def _entry(self, entry: Config) -> Config:
        entry = _with_plain_keys(entry)
        kind, body = entry["class_name"], entry["config"]
        stated = {"layers": body} if isinstance(body, list) else _with_plain_keys(body)
        if kind == "Sequential":
            settings = {"name": stated.get("name") or "sequential", "layers": self._chain(stated["layers"])}
        elif kind in ("Model", "Functional"):
            settings = self._network(stated)
        elif kind in SETTINGS:
            settings = self._layer(kind, stated)
        else:
            (self.unchecked if kind in UNCHECKED else self.foreign).append(kind)
            self.obstacles += [f"it has no {kind} layer"] * (kind not in UNCHECKED)
            settings = body
        return {"class_name": kind, "config": settings}

    def _member(self, entry: Config) -> Config:
        """A layer that a model lists. Its name begins those of its weights."""
        translated = self._entry(entry)
        if "layers" not in translated["config"]:
            self._scopes.add(translated["config"].get("name"))
        return translated

    def _chain(self, entries: list[Config]) -> list[Config]:
        layers = [self._member(entry) for entry in entries]
        first = layers[0]
        # TensorFlow.js carries on from the output of a model that comes first, so that model's masks go on too.
        if first["class_name"] == "Sequential":
            return [*first["config"]["layers"], *layers[1:]]
        if "layers" in first["config"] and has_masks(first):
            self.unchecked.append("a masking functional model at the start of a Sequential")
        if first["class_name"] == "InputLayer" or "layers" in first["config"]:
            return layers
        stated = _with_plain_keys(entries[0]["config"])
        start = self._input(first["class_name"], stated) | {"name": f"{stated['name']}_input"}
        return [{"class_name": "InputLayer", "config": start}, *layers]

    def _network(self, stated: Config) -> Config:
        layers = [
            self._member(entry) | {"name": entry["name"], "inbound_nodes": self._calls(_with_plain_keys(entry))}
            for entry in stated["layers"]
        ]
        ends = {key: stated[key] for key in ("input_layers", "output_layers")}
        if not all(isinstance(end, list) and isinstance(end[0], list) for end in ends.values()):
            self.obstacles.append("it takes a model's inputs and outputs only as lists")
        return {"name": stated.get("name") or "model", "layers": layers} | ends

    def _calls(self, entry: Config) -> list[Any]:
        """TensorFlow.js passes no keyword arguments on when it predicts."""
        calls = entry["inbound_nodes"]
        tensors: list[Any] = [tensor for call in calls for tensor in (call if isinstance(call, list) else [None])]
        if not all(isinstance(one, list) and isinstance(one[0], str) and not [*references(one[3:])] for one in tensors):
            self.obstacles.append(f"it cannot read how '{entry['name']}' is connected")
            return list(calls)
        if any(arguments.get("training") for one in tensors for arguments in one[3:] if arguments):
            self.differences.append(f"'{entry['name']}' ignores training=True")
        return [[[*tensor[:3], {}] for tensor in call] for call in calls]

    def _input(self, kind: str, stated: Config) -> Config:
        shape, sizes = stated.get("batch_input_shape"), stated.get("input_shape")
        if sizes is None and kind == "Embedding":
            sizes = length if isinstance(length := stated.get("input_length"), list) else [length]
        if sizes is None and kind == "Dense" and stated.get("input_dim"):
            sizes = [stated["input_dim"]]
        if shape is None and sizes is None:
            self.obstacles.append(f"it finds no batch_input_shape in '{stated.get('name')}'")
        dtype = stated.get("dtype") or "float32"
        if dtype not in ("float32", "int32", "bool"):
            self.obstacles.append(f"it has no type for the input of '{stated.get('name')}'")
        return {"batch_input_shape": shape or [stated.get("batch_size"), *(sizes or ())], "dtype": dtype}

    def _layer(self, kind: str, stated: Config) -> Config:
        settings = {key: self._setting(kind, key, stated) for key in SETTINGS[kind]}
        self._check(kind, stated.get("name"), stated, settings)
        own = self._input(kind, stated) if kind == "InputLayer" else {"trainable": stated.get("trainable") is not False}
        return settings | own | {"name": stated.get("name")}

    def _setting(self, kind: str, key: str, stated: Config) -> Any:
        value = stated.get(key)
        if value is None:  # for a few settings, null is not the same as leaving them out
            if key in stated and key.endswith("activation") and not kind.startswith("SimpleRNN"):
                return "linear"
            return None if key in stated and key == "merge_mode" else SETTINGS[kind][key]
        if key == "cell" and isinstance(value, list):
            value = {"class_name": "StackedRNNCells", "config": {"cells": value}}
        if key in ("layer", "cell"):
            return self._entry(value)
        if key == "cells":
            return [self._entry(cell) for cell in value]
        if key == "target_shape":
            return [-1 if size is None else size for size in value]
        return _snake_case(value) if key in _WORDS and isinstance(value, str) else value

    def _check(self, kind: str, name: object, stated: Config, settings: Config) -> None:
        unknown = [(key, value) for key, value in settings.items() if "activation" in key and value not in ACTIVATIONS]
        unknown += [(key, value) for key, value in _CANNOT_RUN if settings.get(key) == value]
        unknown += [("groups", stated["groups"])] if stated.get("groups", 1) != 1 else []
        unknown += [("alpha", settings["alpha"])] if kind == "ELU" and settings["alpha"] != 1 else []
        self.obstacles += [f"it has no {key}={value}, as in '{name}'" for key, value in unknown]
        if settings.get("data_format") == "channels_first" and kind != "Flatten":
            self.unchecked.append(f"{kind} with channels first")
        self.differences += [f"'{name}' ignores {key}={stated[key]}" for key in _ignored(kind, stated)]
        if (backward := stated.get("backward_layer")) and _computation(backward) != _computation(stated["layer"]):
            self.differences.append(f"'{name}' ignores its backward_layer")


def _ignored(kind: str, stated: Config) -> list[str]:
    neutral = IGNORED | ({"negative_slope": stated.get("alpha", 0.3)} if kind == "LeakyReLU" else {})
    return [
        key
        for key, value in neutral.items()
        if key not in SETTINGS[kind] and stated.get(key) not in (None, value, [value], [value] * 2)
    ]


def _computation(entry: Config) -> list[Any]:
    return [entry["class_name"], *map(entry["config"].get, ("activation", "recurrent_activation"))]
