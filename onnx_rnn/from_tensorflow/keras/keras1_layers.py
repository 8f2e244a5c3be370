"""Translate single Keras 1 layers to Keras 2.

Initializers, regularizers, constraints and dropout inside a layer act only in training, and are left out.
So are input shapes: those on inner layers are often stale, and `keras1` gives every model an `InputLayer`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from onnx_rnn.core.errors import RefusedError

Json = dict[str, Any]


@dataclass(frozen=True)
class Producer:
    """Facts about the whole file that are needed to translate a single layer."""

    keras1: bool
    version: tuple[int, ...]  # empty if unknown
    theano: bool
    orderings: frozenset[str]  # every `dim_ordering` in the model


@dataclass(frozen=True)
class _Layer:
    kind: str
    config: Json
    producer: Producer

    def becomes(self, kind: str, **options: Any) -> Json:
        return layer_entry(kind, self.config["name"], trainable=self.config.get("trainable", True), **options)

    def helper(self, kind: str, role: str, **options: Any) -> Json:
        """A further layer, without weights, to go in front of this one."""
        return layer_entry(kind, f"{self.config['name']}_{role}", **options)

    def refuse(self, cause: str, step: str = "Replace the layer in Keras 1 and save the model again") -> NoReturn:
        raise RefusedError(f"The Keras 1 layer {self.config['name']!r} ({self.kind}) {cause}. {step}.")

    @property
    def rank(self) -> int:
        """The number of spatial axes, from a class name such as MaxPooling2D."""
        return int(self.kind[-2])

    @property
    def layout(self) -> Json:
        """The `data_format` option. One-dimensional layers always had their channels last."""
        if self.rank == 1:
            return {}
        # Padding, cropping and upsampling did not store theirs: it came from the global setting, like the others'.
        found = {self.config["dim_ordering"]} if "dim_ordering" in self.config else self.producer.orderings
        if len(found) != 1:
            self.refuse(
                "does not record its dim_ordering, and the other layers do not settle it",
                'Add "dim_ordering": "tf" or "th" to its configuration',
            )
        (ordering,) = found
        return {"data_format": {"tf": "channels_last", "th": "channels_first"}[ordering]}


def layer_entry(kind: str, name: str, **options: Any) -> Json:
    return {"class_name": kind, "config": {"name": name, **options}}


def has_keras1_keys(layer: Json) -> bool:
    """Whether this is a built-in layer with a key that Keras 2 dropped. Custom layers may use any key."""
    kind, config = layer["class_name"], layer.get("config")
    if not isinstance(config, dict):
        return False
    if kind in ("InputLayer", "TimeDistributed", "Bidirectional") or kind in _RULES:
        return bool(config.keys() & _KERAS1_KEYS) or (kind == "Dense" and "output_dim" in config)
    return False


def translate(kind: str, config: Json, producer: Producer) -> list[Json]:
    """The Keras 2 layers that compute this one when applied in turn. The last has its name and its weights."""
    if kind == "InputLayer":
        dtype = config.get("input_dtype") or config.get("dtype") or "float32"
        return [layer_entry(kind, config["name"], batch_input_shape=config["batch_input_shape"], dtype=dtype)]
    if kind in _RULES and (producer.keras1 or kind == "Merge"):
        return _RULES[kind](_Layer(kind, config, producer))
    # Keras 1's base class wrote `input_dtype`, and Keras 2's rejects it.
    return [{"class_name": kind, "config": {key: value for key, value in config.items() if key != "input_dtype"}}]


_Rule = Callable[[_Layer], list[Json]]


def _renamed(kind: str | None = None, /, **sources: str) -> _Rule:
    """A rule that only renames: each keyword is a Keras 2 option, and its value the Keras 1 key."""

    def rule(layer: _Layer) -> list[Json]:
        return [layer.becomes(kind or layer.kind, **{new: layer.config[old] for new, old in sources.items()})]

    return rule


def _affine(config: Json) -> Json:
    return {"activation": config["activation"], "use_bias": config.get("bias", True)}


def _dense(layer: _Layer) -> list[Json]:
    return [layer.becomes("Dense", units=layer.config["output_dim"], **_affine(layer.config))]


def _sequence_options(config: Json) -> Json:
    flags = {key: config.get(key, False) for key in ("return_sequences", "go_backwards", "stateful")}
    return flags | {"activation": config["activation"]}


def _recurrent(layer: _Layer) -> list[Json]:
    config = layer.config
    options = _sequence_options(config) | {"units": config["output_dim"], "unroll": config.get("unroll", False)}
    if layer.kind != "SimpleRNN":
        options["recurrent_activation"] = config.get("inner_activation", "hard_sigmoid")
    if layer.kind == "GRU":
        options["reset_after"] = False
    return [layer.becomes(layer.kind, **options)]


def _window(layer: _Layer) -> tuple[list[int], list[int]]:
    """The kernel size and the strides of a convolution."""
    config = layer.config
    if layer.rank == 1:
        return [config["filter_length"]], [config.get("subsample_length", 1)]
    keys = ("nb_row", "nb_col") if layer.rank == 2 else ("kernel_dim1", "kernel_dim2", "kernel_dim3")
    return [config[key] for key in keys], list(config.get("subsample", [1] * layer.rank))


def _convolution(layer: _Layer) -> list[Json]:
    config, mode = layer.config, layer.config["border_mode"]
    size, strides = _window(layer)
    rate = config.get("atrous_rate", 1)
    rates = [rate] * layer.rank if isinstance(rate, int) else list(rate)
    spans = [(k - 1) * r + 1 for k, r in zip(size, rates, strict=True)]
    pads = None
    if mode == "full":
        pads = [[span - 1, span - 1] for span in spans]
    elif mode == "same" and layer.producer.theano and not _is_centred(spans, strides):
        # Theano pads half a kernel in front. TensorFlow pads as little as it can, and more behind than in front.
        if max(rates) > 1:
            layer.refuse('is dilated with an even or strided kernel, and Theano\'s "same" padding')
        pads = [[span // 2, (span - 1) // 2] for span in spans]
    convolution = layer.becomes(
        f"Conv{layer.rank}D",
        filters=config["nb_filter"],
        kernel_size=size,
        strides=strides,
        dilation_rate=rates,
        padding="valid" if pads else mode,
        **_affine(config),
        **layer.layout,
    )
    if not pads:
        return [convolution]
    padding = pads[0] if layer.rank == 1 else pads
    return [layer.helper(f"ZeroPadding{layer.rank}D", "padding", padding=padding, **layer.layout), convolution]


def _is_centred(spans: list[int], strides: list[int]) -> bool:
    """Whether "same" padding is symmetric whatever the input size, so that both backends agree on it."""
    return all(span == 1 or (span % 2 == 1 and stride == 1) for span, stride in zip(spans, strides, strict=True))


def _require_channels_last(layer: _Layer) -> None:
    """For the layers whose channels-first weights tf-keras converts wrongly or not at all."""
    if layer.layout.get("data_format") == "channels_first":
        layer.refuse('has dim_ordering "th", whose weight layout is not supported')


def _other_convolution(layer: _Layer) -> list[Json]:
    """Separable and locally connected layers."""
    _require_channels_last(layer)
    config = layer.config
    size, strides = _window(layer)
    options = {"filters": config["nb_filter"], "kernel_size": size, "strides": strides, **_affine(config)}
    if "depth_multiplier" in config:
        options["depth_multiplier"] = config["depth_multiplier"]
    kind = layer.kind.replace("Convolution", "Conv")
    return [layer.becomes(kind, padding=config["border_mode"], **options, **layer.layout)]


def _convolutional_lstm(layer: _Layer) -> list[Json]:
    _require_channels_last(layer)
    config = layer.config
    size, strides = _window(layer)
    if layer.producer.theano and not _is_centred(size, strides):
        layer.refuse("has an even kernel, which Theano pads differently from TensorFlow")
    options = _sequence_options(config) | layer.layout | {"recurrent_activation": config["inner_activation"]}
    options |= {"filters": config["nb_filter"], "kernel_size": size, "padding": config["border_mode"]}
    return [layer.becomes(layer.kind, **options)]


def _pooling(layer: _Layer) -> list[Json]:
    config, mode = layer.config, layer.config["border_mode"]
    if layer.rank == 1:
        size, strides = [config["pool_length"]], [config["stride"] or config["pool_length"]]
    else:
        size, strides = list(config["pool_size"]), list(config["strides"] or config["pool_size"])
    # Theano pads k - 2 steps in front of an odd window, which is half of it only for k = 3.
    if mode == "same" and layer.producer.theano and not (max(size) <= 3 and _is_centred(size, strides)):
        layer.refuse('uses Theano\'s "same" pooling, whose windows Keras 2 cannot express')
    return [layer.becomes(layer.kind, pool_size=size, strides=strides, padding=mode, **layer.layout)]


def _spatial(**sources: str) -> _Rule:
    """Like `_renamed`, for a layer that also needs its `data_format`."""

    def rule(layer: _Layer) -> list[Json]:
        return [layer.becomes(layer.kind, **{new: layer.config[old] for new, old in sources.items()}, **layer.layout)]

    return rule


def _zero_padding(layer: _Layer) -> list[Json]:
    padding = layer.config["padding"]
    if isinstance(padding, dict):
        sides = ("left", "right") if layer.rank == 1 else ("top", "bottom", "left", "right")
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    if layer.rank == 2 and len(padding) == 4:
        padding = [padding[:2], padding[2:]]
    return [layer.becomes(layer.kind, padding=padding, **layer.layout)]


def _batch_normalization(layer: _Layer) -> list[Json]:
    config = layer.config
    if mode := config.get("mode", 0):
        layer.refuse(f"has mode={mode}: it normalises by the statistics of its input, and Keras 2 has no such mode")
    if () < layer.producer.version < (1, 0, 7):
        layer.refuse(
            "comes from a Keras older than 1.0.7, which stored a deviation where later ones store a variance",
            "Square its fourth weight and save the model from Keras 1.2",
        )
    return [layer.becomes(layer.kind, axis=config["axis"], epsilon=config["epsilon"])]


def _flatten(layer: _Layer) -> list[Json]:
    # Keras 1 flattened the axes as they lay. Under "channels_first", Keras 2 would move the channels to the end.
    return [layer.becomes("Flatten", data_format="channels_last")]


def _code(layer: _Layer, function: str) -> Json:
    """A Lambda layer that calls the function stored under the key `function`."""
    config = layer.config
    return layer.becomes(
        "Lambda",
        function=config[function],
        function_type=config[f"{function}_type"],
        output_shape=config.get("output_shape"),
        output_shape_type=config.get("output_shape_type", "raw"),
        arguments=config.get("arguments") or {},
    )


_ELEMENTWISE = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}


def _merge(layer: _Layer) -> list[Json]:
    config, mode = layer.config, layer.config["mode"]
    if config.get("mode_type", "raw") != "raw":
        if config.get("output_mask") is not None:
            layer.refuse("merges with a function and computes a mask of its own")
        return [_code(layer, "mode")]
    if mode in _ELEMENTWISE:
        return [layer.becomes(_ELEMENTWISE[mode])]
    if mode == "concat":
        return [layer.becomes("Concatenate", axis=config["concat_axis"])]
    if mode not in ("dot", "cos"):
        layer.refuse(f"has the unknown mode {mode!r}")
    axes = [config["dot_axes"]] * 2 if isinstance(config["dot_axes"], int) else list(config["dot_axes"])
    if max(axes) > 2:
        layer.refuse("multiplies tensors of rank 4 or more, where Theano and TensorFlow gave different results")
    if mode == "dot":
        return [layer.becomes("Dot", axes=axes)]
    if axes != [1, 1]:
        layer.refuse("takes the cosine of sequences, which Keras 1 normalised differently from Keras 2")
    # Keras 1 gave the cosine a further axis. The two guard the division differently, but only for norms near zero.
    return [layer.helper("Dot", "cosine", axes=axes, normalize=True), layer.becomes("Reshape", target_shape=[1, 1])]


def _deconvolution(layer: _Layer) -> list[Json]:
    layer.refuse("takes its padding from a fixed output shape, which Keras 2 cannot express")


_KERAS1_KEYS = {"input_dtype", "init", "inner_init", "consume_less", "border_mode", "dim_ordering", "p", "sigma"}

_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("LSTM", "GRU", "SimpleRNN"), _recurrent),
    **dict.fromkeys(("Dense", "TimeDistributedDense"), _dense),
    "Embedding": _renamed(input_dim="input_dim", output_dim="output_dim", mask_zero="mask_zero"),
    "Masking": _renamed(mask_value="mask_value"),
    "Activation": _renamed(activation="activation"),
    **dict.fromkeys(("LeakyReLU", "ELU"), _renamed(alpha="alpha")),
    "ThresholdedReLU": _renamed(theta="theta"),
    **dict.fromkeys(("PReLU", "ActivityRegularization"), _renamed()),
    **dict.fromkeys(("Dropout", *(f"SpatialDropout{n}D" for n in "123")), _renamed("Dropout", rate="p")),
    "GaussianDropout": _renamed(rate="p"),
    "GaussianNoise": _renamed(stddev="sigma"),
    **dict.fromkeys((f"{prefix}Convolution{n}D" for prefix in ("", "Atrous") for n in "123"), _convolution),
    **dict.fromkeys(("SeparableConvolution2D", "LocallyConnected1D", "LocallyConnected2D"), _other_convolution),
    "ConvLSTM2D": _convolutional_lstm,
    "Deconvolution2D": _deconvolution,
    **dict.fromkeys((f"{how}Pooling{n}D" for how in ("Max", "Average") for n in "123"), _pooling),
    **dict.fromkeys((f"Global{how}Pooling{n}D" for how in ("Max", "Average") for n in "123"), _spatial()),
    **dict.fromkeys((f"ZeroPadding{n}D" for n in "123"), _zero_padding),
    **dict.fromkeys((f"Cropping{n}D" for n in "123"), _spatial(cropping="cropping")),
    "UpSampling1D": _renamed(size="length"),
    **dict.fromkeys(("UpSampling2D", "UpSampling3D"), _spatial(size="size")),
    "BatchNormalization": _batch_normalization,
    "Reshape": _renamed(target_shape="target_shape"),
    "Permute": _renamed(dims="dims"),
    "RepeatVector": _renamed(n="n"),
    "Flatten": _flatten,
    "Lambda": lambda layer: [_code(layer, "function")],
    "Merge": _merge,
}
