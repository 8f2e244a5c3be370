"""Trace a Keras model, at inference, into a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import zip_longest

import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import unknown_name
from onnx_rnn.from_tensorflow.graph.functions import from_concrete
from onnx_rnn.from_tensorflow.graph.raw import RawGraph
from onnx_rnn.from_tensorflow.keras.behaviour import as_its_version
from onnx_rnn.from_tensorflow.keras.cuts import watching_layers
from onnx_rnn.from_tensorflow.keras.internals import (
    Tensors,
    internal,
    keras2_internal,
)
from onnx_rnn.from_tensorflow.keras.loading import building, free_sizes
from onnx_rnn.from_tensorflow.keras.model import KerasModel, Visit
from onnx_rnn.from_tensorflow.keras.ragged import as_dense, from_padded, in_plain_ops, lengths_names
from onnx_rnn.from_tensorflow.keras.state import explicit_state, state_specs
from onnx_rnn.from_tensorflow.patching import Patch, patched

Changes = Callable[[dict[str, tf.Tensor]], Patch]
"""Makes the patches for one trace. Tensors that they add to the given dictionary become the graph's `marks`."""


def trace(source: KerasModel, options: SourceOptions, notes: Notes, changes: Changes) -> RawGraph:
    tracer = _Tracer(source, options, notes, changes)
    try:
        function = tracer.concrete_function(autograph=False)
    except RefusedError as error:
        if not isinstance(error.__cause__, tf.errors.OperatorNotAllowedInGraphError):
            raise
        function = tracer.concrete_function(autograph=True)  # a custom layer uses `if` or `for` on tensors
    raw, names = from_concrete(function), tracer.tensor_names
    returned = zip(names["outputs"], function.outputs, strict=True)  # these wait for the model's side effects
    raw.graph.inputs, raw.graph.outputs = names["inputs"], {name: tensor.name for name, tensor in returned}
    raw.graph.marks = names["marks"]
    raw.states = {name: (tensor, names["state_out"][name]) for name, tensor in names["state_in"].items()}
    raw.names = names["layers"]
    raw.known_names = [*names["inputs"], *names["outputs"], *(visit.path for visit in source.walk())]
    raw.graph.layers = tuple(visit.path for visit in source.walk() if _is_a_models_own(source, visit))
    return raw


def _is_a_models_own(source: KerasModel, visit: Visit) -> bool:
    """Whether it is a layer of the model or of a nested one, and not a part of another layer."""
    *parents, is_model = (isinstance(layer, source.keras.Model) for layer in (*visit.parents, visit.layer))
    return all(parents) and not is_model


class _Tracer:
    def __init__(self, source: KerasModel, options: SourceOptions, notes: Notes, changes: Changes) -> None:
        self.source, self.options, self.notes, self.changes = source, options, notes, changes
        self.structure, self.specs, self.lengths = _input_specs(source, options, notes)
        cuts = [options.shape[name] for name in options.inputs if name in options.shape]
        first = tf.TensorShape(free_sizes(cuts[0])) if cuts else next(iter(self.specs.values())).shape
        time_major = any(getattr(visit.layer, "time_major", False) for visit in source.recurrent_layers())
        self.states = state_specs(source, first[int(time_major)] if first.rank > time_major else None)
        self.tensor_names: dict[str, dict[str, str]] = {}
        """After a trace: for each role, such as "inputs", the name of each tensor in the graph by our name for it."""

    def concrete_function(self, autograph: bool) -> tf.types.experimental.ConcreteFunction:
        with building():
            named = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in self.specs.items()]  # for messages
            return tf.function(self.run, autograph=autograph).get_concrete_function(named, list(self.states.values()))

    def run(self, inputs: list[tf.Tensor], initial: list[tf.Tensor]) -> list[tf.Tensor]:
        source, options = self.source, self.options
        marks: dict[str, tf.Tensor] = {}
        layer_outputs: dict[str, tf.Tensor] = {}
        state = dict(zip(self.states, initial, strict=True))
        with (
            as_its_version(source, self.notes),
            self.changes(marks),
            explicit_state(source, state, self.notes),
            any_shape(source) if options.shape else ExitStack(),
            watching_layers(source, options, set(self.specs), layer_outputs),
            in_plain_ops(source) if self.lengths else ExitStack(),
        ):
            result = source.model(self.arguments(dict(zip(self.specs, inputs, strict=True))), training=False)
            named = _named_outputs(source, result, set(self.specs))
            outputs = {
                name: tf.identity(as_dense(name, tensor, Notes() if options.outputs else self.notes))
                for name, tensor in named.items()
            }
            layer_outputs = {
                name: as_dense(name, tensor, self.notes if name in options.outputs else Notes())
                for name, tensor in layer_outputs.items()
            }
        roles = {
            "inputs": dict(zip(self.specs, inputs, strict=True)),
            "outputs": outputs,
            "state_in": dict(zip(self.states, initial, strict=True)),
            "state_out": state,
            "marks": marks,
            "layers": layer_outputs,
        }
        self.tensor_names = {role: {name: t.name for name, t in tensors.items()} for role, tensors in roles.items()}
        return list(outputs.values())

    def arguments(self, inputs: dict[str, tf.Tensor]) -> Tensors:
        """The inputs as the model takes them."""
        symbolic = dict(zip(inputs, tf.nest.flatten(self.structure), strict=False))
        for name, lengths in self.lengths.items():
            inputs[name] = from_padded(symbolic[name], inputs[name], inputs.pop(lengths))
        return tf.nest.pack_sequence_as(self.structure, list(inputs.values()))


def _input_specs(
    source: KerasModel, options: SourceOptions, notes: Notes
) -> tuple[Tensors, dict[str, tf.TensorSpec], dict[str, str]]:
    """How the model nests its inputs, each one's type by name, and the input that holds each ragged one's lengths."""
    functional = source.functional(source.model)
    if functional is None:
        return *_stated_specs(source, options), {}
    structure = _plain(functional._inputs_struct if source.version.generation == 3 else functional._nested_inputs)
    if isinstance(structure, list) and len(structure) == 1:
        structure = structure[0]
    tensors = tf.nest.flatten(structure)
    is_flat_dict = isinstance(structure, dict) and len(structure) == len(tensors)
    names = sorted(structure) if is_flat_dict else [tensor._keras_history[0].name for tensor in tensors]
    specs = {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in zip(names, tensors, strict=True)}
    lengths = lengths_names(source, structure, names, notes)
    for name, own in lengths.items():
        specs[own] = tf.TensorSpec(free_sizes(options.shape.get(name, specs[name].shape)[:1]), tf.int32)
    for name, sizes in options.shape.items():
        if name in specs:
            if len(sizes) != specs[name].shape.rank:
                raise RefusedError(f"--shape gives '{name}' {len(sizes)} axes, but its shape is {specs[name].shape}.")
            specs[name] = tf.TensorSpec(free_sizes(sizes), specs[name].dtype)
        elif name not in options.inputs:
            raise unknown_name("--shape", name, specs)
    return structure, specs, lengths


def _stated_specs(source: KerasModel, options: SourceOptions) -> tuple[Tensors, dict[str, tf.TensorSpec]]:
    """The inputs of a subclassed model, from --shape. Only Keras 2 remembers the types of the first call."""
    if not options.shape:
        raise RefusedError(
            "The model does not record its inputs. Give the shape of each, in order, as in --shape x=batch,time,N "
            "with the number of values in each step for N, or call it on keras.Input tensors inside a keras.Model."
        )
    first_call = tf.nest.flatten((source.version.generation < 3 and source.model._saved_model_inputs_spec) or [])
    dtypes = [spec.dtype for spec in first_call] if len(first_call) == len(options.shape) else []
    specs = {
        name: tf.TensorSpec(free_sizes(sizes), dtype)
        for (name, sizes), dtype in zip_longest(options.shape.items(), dtypes, fillvalue=tf.float32)
    }
    return list(specs) if len(specs) > 1 else next(iter(specs)), specs


def _plain(nested: Tensors) -> Tensors:
    if isinstance(nested, Mapping):
        return {key: _plain(value) for key, value in nested.items()}
    return [_plain(item) for item in nested] if isinstance(nested, list | tuple) else nested


def _named_outputs(source: KerasModel, result: Tensors, taken: set[str]) -> dict[str, tf.Tensor]:
    tensors = tf.nest.flatten(result)
    symbolic = getattr(source.model, "outputs", None) or ()
    if isinstance(result, Mapping) and len(result) == len(tensors):
        names = sorted(result)
    elif len(symbolic) == len(tensors):
        names = [tensor._keras_history[0].name for tensor in symbolic]
    else:
        names = ["output"] * len(tensors)
    outputs: dict[str, tf.Tensor] = {}
    for name, tensor in zip(names, tensors, strict=True):
        unique, count = name, 0
        while unique in outputs or unique in taken:
            count += 1
            unique = f"{name}_{count}"
        outputs[unique] = tensor
    return outputs


@contextmanager
def any_shape(source: KerasModel) -> Iterator[None]:
    """Let inputs differ from the shapes that the model was built with. The ops still check what matters."""
    is_keras3 = source.version.generation == 3
    checks = internal(source.keras, "layers.input_spec" if is_keras3 else "engine.input_spec")
    with ExitStack() as stack:
        stack.enter_context(patched(checks, assert_input_compatibility=lambda *args, **kwargs: None))
        for layer in (source.model, *(visit.layer for visit in source.walk())):
            if not is_keras3 and isinstance(layer, keras2_internal("engine.functional").Functional):
                cast = lambda tensor, ref_input: tf.cast(tensor, ref_input.dtype)  # noqa: E731
                stack.enter_context(patched(layer, _conform_to_reference_input=cast))
        yield
