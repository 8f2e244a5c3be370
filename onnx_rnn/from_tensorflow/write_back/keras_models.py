"""Rebuild a Keras model from standard layers, by connecting the new layers as the source connects the old ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.keras import ragged
from onnx_rnn.from_tensorflow.keras.internals import (
    Layer,
    LayerCall,
    Model,
    Tensors,
    internal,
)
from onnx_rnn.from_tensorflow.keras.model import KerasModel, split_initial_state
from onnx_rnn.from_tensorflow.write_back.keras_layers import LayerMaker, cannot

# Operations that both generations have: the class in Keras 3, the function in `keras.ops`, and TensorFlow's functions.
_OPERATIONS = (
    ("Add", "add", "math.add __operators__.add"),
    ("Subtract", "subtract", "math.subtract"),
    ("Multiply", "multiply", "math.multiply"),
    ("TrueDivide", "true_divide", "math.truediv math.divide"),
    ("Maximum", "maximum", "math.maximum"),
    ("Minimum", "minimum", "math.minimum"),
    ("NotEqual", "not_equal", "math.not_equal"),
    ("LogicalOr", "logical_or", "math.logical_or"),
    ("LogicalAnd", "logical_and", "math.logical_and"),
    ("Tanh", "tanh", "math.tanh"),
    ("Sigmoid", "sigmoid", "math.sigmoid"),
    ("Exp", "exp", "math.exp"),
    ("Square", "square", "math.square"),
    ("Any", "any", "math.reduce_any"),
    ("Sum", "sum", "math.reduce_sum"),
    ("Mean", "mean", "math.reduce_mean"),
    ("Max", "max", "math.reduce_max"),
    ("Concatenate", "concatenate", "concat"),
    ("ExpandDims", "expand_dims", "expand_dims"),
    ("Squeeze", "squeeze", "squeeze"),
)
_TRAINING_ONLY = ("AddLoss", "AddMetric")


def has_masks(source: KerasModel) -> bool:
    layers = [visit.layer for visit in source.walk()]
    return any(getattr(layer, "mask_zero", False) or type(layer).__name__ == "Masking" for layer in layers)


def _has_lengths(spec: InputSpec, specs: Sequence[InputSpec], symbolic: Tensors) -> bool:
    """Whether an input is ragged, and not just declared so."""
    return ragged.is_ragged(symbolic) and any(other.name == ragged.lengths_name(spec.name) for other in specs)


class Rebuilder:
    def __init__(
        self, source: KerasModel, generation: int, settings: Mapping[str, Mapping[str, Any]] | None, notes: Notes
    ) -> None:
        self.maker = LayerMaker(source, generation, settings, self._model, notes)
        self._source, self._keras, self._notes = source, self.maker.keras, notes

    def build(self, specs: Sequence[InputSpec]) -> Model:
        """`specs` are those of the source's inputs, which --shape may have changed."""
        model = self._model(self._source.model, specs)
        self.maker.copy_weights()
        return model

    def _model(self, old: Model, specs: Sequence[InputSpec] = ()) -> Model:
        # A Sequential cannot pass a mask by name, and does not show the sizes that reach a TimeDistributed.
        distributes = any(type(layer).__name__ == "TimeDistributed" for layer in old.layers)
        needs_wiring = self.maker.generation == 3 and (has_masks(self._source) or distributes)
        if isinstance(old, self._source.keras.Sequential) and not (specs and needs_wiring):
            return self._sequential(old, specs)
        functional = self._source.functional(old)
        if functional is None:
            raise cannot(self.maker.generation, "it is a subclass, so only its Python code connects its layers")
        return self._functional(functional, old.name, specs)

    def _sequential(self, old: Model, specs: Sequence[InputSpec]) -> Model:
        layers = [layer for layer in old.layers if type(layer).__name__ != "InputLayer"]
        first = (getattr(old, "inputs", None) or [None])[0]
        start = [self._input(s.name, s.shape, s.dtype, _has_lengths(s, specs, first)) for s in specs[:1]]
        twins = [self.maker.twin(layer, has_free_time=True) for layer in layers]
        return self._keras.Sequential([*start, *twins], name=old.name)

    def _functional(self, old: Model, name: str, specs: Sequence[InputSpec]) -> Model:
        is_3 = self.maker.source_generation == 3
        inputs, outputs = (
            (old._inputs_struct, old._outputs_struct) if is_3 else (old._nested_inputs, old._nested_outputs)
        )
        tensors = {}  # the new tensor, by the `id` of the old one
        for index, tensor in enumerate(tf.nest.flatten(_mapped(lambda item: item, inputs))):
            shape = specs[index].shape if specs else tuple(tensor.shape)
            is_ragged = _has_lengths(specs[index], specs, tensor) if specs else ragged.is_ragged(tensor)
            dtype = tf.as_dtype(tensor.dtype).name
            tensors[id(tensor)] = self._input(tensor._keras_history[0].name, shape, dtype, is_ragged)
        replaced = partial(_mapped, lambda item: tensors.get(id(item), item))
        for node in _nodes(old):
            operation = node.operation if is_3 else node.layer
            if type(operation).__name__ in _TRAINING_ONLY:
                self._notes.add("warning", "What `add_loss` and `add_metric` added to the model is left out.")
            elif not node.is_input:
                args, kwargs = (
                    (node.arguments.args, node.arguments.kwargs) if is_3 else (node.call_args, node.call_kwargs)
                )
                given = {key: value for key, value in replaced(kwargs).items() if value is not None}
                results = tf.nest.flatten(self._call(operation, replaced(args), given))
                tensors |= dict(zip(map(id, tf.nest.flatten(node.outputs)), results, strict=True))
        return self._keras.Model(replaced(inputs), replaced(outputs), name=name)

    def _input(self, name: str, shape: Sequence[object], dtype: str, is_ragged: bool) -> Tensors:
        if is_ragged and self.maker.crosses:
            raise cannot(
                self.maker.generation, f"'{name}' is ragged, and Keras 3's recurrent layers take no such input", True
            )
        batch, *sizes = (size if isinstance(size, int) else None for size in shape)
        name = name.replace("/", "_") if self.maker.generation == 3 else name
        return self._keras.Input(tuple(sizes), batch_size=batch, name=name, dtype=dtype, ragged=is_ragged or None)

    def _call(self, old: Layer, args: Sequence[Tensors], kwargs: dict[str, Any]) -> Tensors:
        """Apply the counterpart of a layer or an operation to new tensors."""
        is_layer = isinstance(old, self._source.keras.layers.Layer)
        if not is_layer or (self.maker.crosses and type(old).__name__.endswith("OpLambda")):
            return self._operation(old)(*args, **{key: value for key, value in kwargs.items() if key != "name"})
        if self.maker.generation < 3:
            return self.maker.twin(old)(*args, **kwargs)
        return self._call_with_explicit_mask(old, args, kwargs)

    def _call_with_explicit_mask(self, old: Layer, args: Sequence[Tensors], kwargs: dict[str, Any]) -> Tensors:
        """Call a Keras 3 layer with `mask=`, which is written into the file and works in every release.

        Keras 3.16.0 drops an implicit mask after a recurrent layer. Every Keras 3 ignores one beside an initial state.
        """
        source, layers = self._source, self._source.keras.layers
        masking = internal(self._keras, "backend.common.masking")
        first, *rest = args
        is_recurrent = isinstance(old, (layers.RNN, layers.Bidirectional))
        if is_recurrent and source.version.generation < 3:
            first, state = split_initial_state(old, first, kwargs.pop("initial_state", None))
            kwargs |= {"initial_state": state} if state else {}
        layer = self.maker.twin(old, has_free_time=tuple(getattr(first, "shape", ()))[1:2] == (None,))
        mask = kwargs.get("mask", _mapped(masking.get_keras_mask, first))
        is_ignored = "initial_state" in kwargs and source.version.generation == 3
        if all(one is not None for one in tf.nest.flatten(mask)) and layer._call_has_mask_arg and not is_ignored:
            kwargs["mask"] = mask
        result = layer(first, *rest, **kwargs)
        passes_mask = old.return_sequences if is_recurrent else isinstance(old, layers.TimeDistributed)
        if mask is not None and passes_mask and source.version.recurrent_layers_pass_mask:
            for tensor in tf.nest.flatten(result)[: 2 if getattr(old, "merge_mode", "") is None else 1]:
                masking.set_keras_mask(tensor, mask)
        return result

    def _operation(self, old: Layer) -> LayerCall:
        if not self.maker.crosses:
            operation: LayerCall = old
            return operation
        name = getattr(old, "symbol", None) or type(old).__name__
        if name == "__operators__.getitem":
            return _sliced
        if name == "GetItem":
            return lambda tensor, key: tensor[tuple(key) if isinstance(key, list) else key]
        for class_name, function, symbols in _OPERATIONS:
            if self.maker.generation == 3 and name in symbols.split():
                return partial(_with_second_operand, getattr(self._keras.ops, function))
            if self.maker.generation == 2 and name == class_name:
                space, _, last = symbols.split()[0].rpartition(".")
                settings = {key: getattr(old, key) for key in ("axis", "keepdims") if hasattr(old, key)}
                return partial(getattr(tf.math if space else tf, last), **settings)
        raise cannot(self.maker.generation, f"onnx-rnn knows no counterpart there of the operation {name}", True)


def _with_second_operand(function: LayerCall, *args: Any, **kwargs: Any) -> Tensors:
    """Call a Keras 3 function with its second operand by position. Keras 2 stores that operand as `y=`."""
    return function(*args, *([kwargs.pop("y")] if "y" in kwargs else []), **kwargs)


def _sliced(tensor: Tensors, slice_spec: Any) -> Tensors:
    """Index a tensor with slices as Keras 2 stores them: as dictionaries of start, stop and step."""
    parts = slice_spec if isinstance(slice_spec, list | tuple) else [slice_spec]
    return tensor[tuple(slice(p["start"], p["stop"], p["step"]) if isinstance(p, dict) else p for p in parts)]


def _nodes(model: Model) -> list[Any]:
    """Every call of a layer in a functional model, ordered so that each comes after its inputs."""
    by_depth = model._nodes_by_depth
    return [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]]


def _mapped(function: Callable[[Any], Any], nested: Tensors) -> Tensors:
    """Apply `function` to each leaf. The result has plain containers, not Keras's tracked ones."""
    if isinstance(nested, Mapping):
        return {key: _mapped(function, value) for key, value in nested.items()}
    if isinstance(nested, list | tuple):
        items = [_mapped(function, item) for item in nested]
        return tuple(items) if isinstance(nested, tuple) else items
    return function(nested)
