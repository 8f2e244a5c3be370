"""Trace a Keras model, at inference, into a graph."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import zip_longest
from typing import Any

import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.graph.functions import from_concrete
from onnx_rnn.from_tensorflow.graph.raw import RawGraph, unknown_name
from onnx_rnn.from_tensorflow.keras.behaviour import as_its_version
from onnx_rnn.from_tensorflow.keras.loading import building, free_sizes
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.keras.state import explicit_state, state_specs
from onnx_rnn.from_tensorflow.patching import patched, wrapped_call

Changes = Callable[[dict[str, Any]], AbstractContextManager[None]]
"""Patches for the length of one trace. They may put tensors, to be marked, in the dictionary that they get."""


def trace(source: KerasModel, options: SourceOptions, notes: Notes, changes: Changes) -> RawGraph:
    structure, specs = _input_specs(source, options)
    first = next(iter(specs.values()))
    time_major = any(getattr(visit.layer, "time_major", False) for visit in source.recurrent_layers())
    states = state_specs(source, first.shape[int(time_major)] if first.shape.rank > time_major else None)
    found: dict[str, dict[str, str]] = {}

    def run(inputs: list[Any], initial: list[Any]) -> list[Any]:
        marks: dict[str, Any] = {}
        layer_outputs: dict[str, Any] = {}
        state = dict(zip(states, initial, strict=True))
        with (
            as_its_version(source, notes),
            changes(marks),
            explicit_state(source, state, notes),
            _any_shape(source) if options.shape else ExitStack(),
            _watching(source, {*options.inputs, *options.outputs} - set(specs), layer_outputs),
        ):
            result = source.model(tf.nest.pack_sequence_as(structure, inputs), training=False)
        outputs = {name: tf.identity(tensor) for name, tensor in _named_outputs(source, result, set(specs)).items()}
        groups = {
            "inputs": dict(zip(specs, inputs, strict=True)),
            "outputs": outputs,
            "state_in": dict(zip(states, initial, strict=True)),
            "state_out": state,
            "marks": marks,
            "layers": layer_outputs,
        }
        found.update({group: {name: t.name for name, t in tensors.items()} for group, tensors in groups.items()})
        return list(outputs.values())

    def concrete(autograph: bool) -> Any:
        with building():
            named = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()]  # for messages
            return tf.function(run, autograph=autograph).get_concrete_function(named, list(states.values()))

    try:
        function = concrete(autograph=False)
    except RefusedError as error:
        if not isinstance(error.__cause__, tf.errors.OperatorNotAllowedInGraphError):
            raise
        function = concrete(autograph=True)  # a custom layer uses `if` or `for` on tensors
    raw = from_concrete(function)
    returned = zip(found["outputs"], function.outputs, strict=True)  # these wait for the model's side effects
    raw.graph.inputs, raw.graph.outputs = found["inputs"], {name: tensor.name for name, tensor in returned}
    raw.graph.marks = found["marks"]
    raw.states = {name: (found["state_in"][name], found["state_out"][name]) for name in states}
    raw.names = found["layers"]
    raw.known_names = [*specs, *found["outputs"], *(visit.path for visit in source.walk())]
    return raw


def _input_specs(source: KerasModel, options: SourceOptions) -> tuple[Any, dict[str, tf.TensorSpec]]:
    """How the model nests its inputs, and each one's type by name."""
    model = source.model
    inner = getattr(model, "_functional", None) or model
    nested = (
        getattr(inner, "_inputs_struct", None)
        if source.version.generation == 3
        else getattr(model, "_nested_inputs", None)
    )
    if nested is None:
        return _stated_specs(model, options)
    structure = _plain(nested)
    if isinstance(structure, list) and len(structure) == 1:
        structure = structure[0]
    tensors = tf.nest.flatten(structure)
    is_flat_dict = isinstance(structure, dict) and len(structure) == len(tensors)
    names = sorted(structure) if is_flat_dict else [tensor._keras_history[0].name for tensor in tensors]
    specs = {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in zip(names, tensors, strict=True)}
    for name, sizes in options.shape.items():
        if name in specs:
            if len(sizes) != specs[name].shape.rank:
                raise RefusedError(f"--shape gives '{name}' {len(sizes)} axes, but its shape is {specs[name].shape}.")
            specs[name] = tf.TensorSpec(free_sizes(sizes), specs[name].dtype)
        elif name not in options.inputs:
            raise unknown_name("--shape", name, specs)
    return structure, specs


def _stated_specs(model: Any, options: SourceOptions) -> tuple[Any, dict[str, tf.TensorSpec]]:
    if not options.shape:
        raise RefusedError(
            "The model does not record its inputs. Give the shape of each, in order, as in --shape x=batch,time,40, "
            "or call it on keras.Input tensors inside a keras.Model."
        )
    first_call = tf.nest.flatten(getattr(model, "_saved_model_inputs_spec", None) or [])  # only Keras 2 records it
    dtypes = [spec.dtype for spec in first_call] if len(first_call) == len(options.shape) else []
    specs = {
        name: tf.TensorSpec(free_sizes(sizes), dtype)
        for (name, sizes), dtype in zip_longest(options.shape.items(), dtypes, fillvalue=tf.float32)
    }
    return list(specs) if len(specs) > 1 else next(iter(specs)), specs


def _plain(nested: Any) -> Any:
    if isinstance(nested, Mapping):
        return {key: _plain(value) for key, value in nested.items()}
    return [_plain(item) for item in nested] if isinstance(nested, list | tuple) else nested


def _named_outputs(source: KerasModel, result: Any, taken: set[str]) -> dict[str, Any]:
    tensors = tf.nest.flatten(result)
    symbolic = getattr(source.model, "outputs", None) or ()
    if isinstance(result, Mapping) and len(result) == len(tensors):
        names = sorted(result)
    elif len(symbolic) == len(tensors):
        names = [tensor._keras_history[0].name for tensor in symbolic]
    else:
        names = ["output"] * len(tensors)
    outputs: dict[str, Any] = {}
    for name, tensor in zip(names, tensors, strict=True):
        unique, count = name, 0
        while unique in outputs or unique in taken:
            count += 1
            unique = f"{name}_{count}"
        outputs[unique] = tensor
    return outputs


@contextmanager
def _any_shape(source: KerasModel) -> Iterator[None]:
    """Let inputs differ from the shapes that the model was built with. The ops still check what matters."""
    package = source.keras.__name__
    checks = importlib.import_module(f"{package}.src.{'layers' if package == 'keras' else 'engine'}.input_spec")
    with ExitStack() as stack:
        stack.enter_context(patched(checks, assert_input_compatibility=lambda *args, **kwargs: None))
        for layer in (source.model, *(visit.layer for visit in source.walk())):
            if hasattr(layer, "_conform_to_reference_input"):
                cast = lambda tensor, ref_input: tf.cast(tensor, ref_input.dtype)  # noqa: E731
                stack.enter_context(patched(layer, _conform_to_reference_input=cast))
        yield


@contextmanager
def _watching(source: KerasModel, names: set[str], outputs: dict[str, Any]) -> Iterator[None]:
    """Collect the outputs of the named layers: the first as NAME, any others as NAME:1 and so on."""

    def record(path: str, call: Callable[..., Any], inputs: Any, **arguments: Any) -> Any:
        result = call(inputs, **arguments)
        for index, tensor in enumerate(tf.nest.flatten(result)):
            outputs.setdefault(f"{path}:{index}" if index else path, tensor)
        return result

    with ExitStack() as stack:
        for visit in source.walk():
            if any(visit.path in (name, name.rpartition(":")[0]) for name in names):
                stack.enter_context(wrapped_call(visit.layer, partial(record, visit.path)))
        yield
