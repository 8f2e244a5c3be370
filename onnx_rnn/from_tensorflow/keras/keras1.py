"""Turn a Keras 1 model configuration into one that tf-keras builds.

This module handles the structure of models; `keras1_layers` translates single layers.
Layers keep their names, and layers with weights keep the order in which Keras 1 saved them.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.refusals import DamagedError
from onnx_rnn.from_tensorflow.keras.keras1_layers import Json, Producer, has_keras1_keys, layer_entry, translate

Tensor = tuple[str, int, int]  # layer name, call of that layer, output of that call

_WRAPPERS = ("TimeDistributed", "Bidirectional")


def is_keras1(config: Json) -> bool:
    """Whether Keras 1 wrote this model configuration. It goes by keys, because a JSON file may carry no version."""
    return any(has_keras1_keys(layer) for layer in _walk(config))


def upgrade(config: Json, *, theano: bool = False) -> Json:
    """The same model in Keras 2's terms. The argument is left as it was.

    `theano` says that the model ran on Theano, which places "same" padding differently; the configuration
    does not record the backend. Keras 2.0 and 2.1 still wrote `Merge` layers, so their configurations are
    accepted too, and keep every other layer.
    """
    config = copy.deepcopy(config)
    try:
        producer = Producer(
            keras1=is_keras1(config),
            version=tuple(int(part) for part in re.findall(r"\d+", str(config.get("keras_version", "")))[:3]),
            theano=theano,
            orderings=frozenset(filter(None, (layer["config"].get("dim_ordering") for layer in _layers(config)))),
        )
        (model,) = _convert(config, producer, model_name="sequential")
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(
            f"The Keras 1 configuration is incomplete or damaged ({type(error).__name__}: {error}). "
            "Save the model again from the Keras version that trained it."
        ) from error
    return model


def _walk(root: object) -> Iterator[Json]:
    """Every model and layer under `root`, itself included. What has the wrong type is skipped."""
    pending = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict) and isinstance(item.get("class_name"), str):
            yield item
            body = item.get("config")
            pending += [body.get("layers"), body.get("layer")] if isinstance(body, dict) else [body]


def _layers(root: object) -> Iterator[Json]:
    return (item for item in _walk(root) if isinstance(item.get("config"), dict))


def _convert(layer: Json, producer: Producer, model_name: str | None = None) -> list[Json]:
    """The chain of Keras 2 layers that stands for one layer or model. The last of them has its name."""
    kind, config = layer["class_name"], layer["config"]
    if kind == "Sequential":
        graph = _Graph(producer)
        outputs = graph.add_branch(layer)
        # Keras 1 does not store a Sequential's name. An invented "sequential_1" could match another's weights.
        return [graph.model(layer.get("name") or model_name or f"{outputs[0][0]}_model", outputs)]
    if kind == "Model":
        entries = [new for entry in config["layers"] for new in _convert_entry(entry, producer)]
        return [{"class_name": "Model", "config": config | {"layers": entries}}]
    if kind in _WRAPPERS:
        return _convert_wrapper(kind, config, producer)
    return translate(kind, config, producer)


def _convert_entry(entry: Json, producer: Producer) -> Iterator[Json]:
    """One entry of a functional model, with each of its calls routed through the chain that replaces it."""
    calls = entry["inbound_nodes"]
    if entry["class_name"] == "Merge":  # Keras 2.0 stored a `mask` argument that its successors do not take.
        calls = [[tensor[:3] for tensor in call] for call in calls]
    for layer in _convert(entry, producer):
        name = layer["config"]["name"]
        yield layer | {"name": name, "inbound_nodes": calls}
        calls = [[[name, index, 0]] for index in range(len(calls))]


def _convert_wrapper(kind: str, config: Json, producer: Producer) -> list[Json]:
    *front, wrapped = _convert(config["layer"], producer)
    if producer.keras1 and wrapped["class_name"] == "Embedding":
        wrapped["config"]["mask_zero"] = False  # Keras 1 never asked a wrapped layer for its mask.
    options = {key: config[key] for key in ("trainable", "merge_mode") if key in config}
    helpers = [layer_entry("TimeDistributed", f"{config['name']}_{x['config']['name']}", layer=x) for x in front]
    return [*helpers, layer_entry(kind, config["name"], layer=wrapped, **options)]


class _Graph:
    """Collects a Sequential and the branches that it merges as the entries of one functional model."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._entries: dict[str, Json] = {}
        self._inputs: list[Tensor] = []
        self._is_chain = True

    def add_branch(self, branch: Json) -> list[Tensor]:
        """Add a model, or a lone layer, together with the inputs that feed it. Returns its outputs."""
        if branch["class_name"] == "Model":
            return self._add_functional(branch)
        layers = branch["config"] if branch["class_name"] == "Sequential" else [branch]
        tensors = self._feed(layers[0])
        for layer in layers:
            if layer["class_name"] != "InputLayer":
                for step in _convert(layer, self._producer):
                    tensors = [self._call(step, tensors)]
        return tensors

    def model(self, name: str, outputs: list[Tensor]) -> Json:
        entries = list(self._entries.values())
        if self._is_chain and len(self._inputs) == 1:
            layers = [{"class_name": entry["class_name"], "config": entry["config"]} for entry in entries]
            return layer_entry("Sequential", name, layers=layers)
        inputs, results = ([list(tensor) for tensor in side] for side in (self._inputs, outputs))
        return layer_entry("Model", name, layers=entries, input_layers=inputs, output_layers=results)

    def _feed(self, first: Json) -> list[Tensor]:
        """The tensors that the first layer of a Sequential reads."""
        if first["class_name"] == "Merge":
            self._is_chain = False
            return [tensor for branch in first["config"]["layers"] for tensor in self.add_branch(branch)]
        if first["class_name"] in ("Sequential", "Model"):
            inner = _Graph(self._producer)
            inner.add_branch(first)
            sources = [inner._entries[name]["config"] for name, _, _ in inner._inputs]
            return [self._add_input(source, source["name"]) for source in sources]
        suffix = "" if first["class_name"] == "InputLayer" else "_input"
        return [self._add_input(first["config"], first["config"]["name"] + suffix)]

    def _add_input(self, source: Json, name: str) -> Tensor:
        # Branches that start with the same layer share its input.
        if name not in self._entries:
            (layer,) = translate("InputLayer", source | {"name": name}, self._producer)
            self._entries[name] = layer | {"name": name, "inbound_nodes": []}
            self._inputs.append((name, 0, 0))
        return name, 0, 0

    def _add_functional(self, branch: Json) -> list[Tensor]:
        """Inline a functional branch: Keras 1 saved its layers' weights as if they were the outer model's."""
        (model,) = _convert(branch, self._producer)
        config = model["config"]
        for entry in config["layers"]:
            if self._entries.setdefault(entry["name"], entry) != entry:
                raise RefusedError(
                    f"Two merged branches connect a layer named {entry['name']!r} in different ways. "
                    "Rebuild the model with Keras 1's functional API and save it again."
                )
        self._inputs += [tuple(tensor) for tensor in config["input_layers"] if tuple(tensor) not in self._inputs]
        return [tuple(tensor) for tensor in config["output_layers"]]

    def _call(self, layer: Json, tensors: list[Tensor]) -> Tensor:
        name = layer["config"]["name"]
        calls = self._entries.setdefault(name, layer | {"name": name, "inbound_nodes": []})["inbound_nodes"]
        call = [list(tensor) for tensor in tensors]
        if calls:
            self._is_chain = False
        if call not in calls:
            calls.append(call)
        # A nested model's call 0 is the one on its own inputs.
        return name, calls.index(call) + (layer["class_name"] in ("Sequential", "Model")), 0
