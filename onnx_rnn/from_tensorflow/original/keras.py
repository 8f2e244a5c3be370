"""Trace a Keras model as it is, and mark the output of each recurrent layer.

Standard layers compute in place of the cuDNN ones, which need a GPU.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from types import ModuleType

import tensorflow as tf

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.graph.prepare import Prepared, prepare
from onnx_rnn.from_tensorflow.graph.taps import HIDDEN, REAL
from onnx_rnn.from_tensorflow.keras.behaviour import loop_module, states_by_cell, zeroes_the_wrong_steps
from onnx_rnn.from_tensorflow.keras.internals import Layer, LayerCall, Tensors
from onnx_rnn.from_tensorflow.keras.model import KerasModel, Visit, call_name
from onnx_rnn.from_tensorflow.keras.tracing import trace
from onnx_rnn.from_tensorflow.keras.weights import from_cudnn
from onnx_rnn.from_tensorflow.patching import patched, wrapped_call


def standard_twin(source: KerasModel, layer: Layer, **settings: object) -> Layer:
    """A built standard layer that computes what a `CuDNNLSTM` or `CuDNNGRU` does."""
    kind, weights = "LSTM" if len(layer.states) == 2 else "GRU", layer.get_weights()
    own = {"reset_after": True} if kind == "GRU" else {}
    zeros = {"kernel_initializer": "zeros", "recurrent_initializer": "zeros"}
    settings = {"name": layer.name, "dtype": layer.dtype_policy, "time_major": layer.time_major} | settings
    twin = getattr(source.keras.layers, kind)(layer.units, recurrent_activation="sigmoid", **own, **zeros, **settings)
    twin.build(tf.TensorShape([None, None, weights[0].shape[0]]))
    twin.set_weights(from_cudnn(kind, weights))
    return twin


@contextmanager
def computed_by(twin: Layer, layer: Layer) -> Iterator[None]:
    """Within the block, a cuDNN layer runs its standard twin."""
    with patched(twin, _could_use_gpu_kernel=False), patched(layer, _process_batch=partial(_process_batch, twin)):
        yield


def trace_original(
    source: KerasModel, options: SourceOptions, notes: Notes, loops: Collection[str] = ()
) -> tuple[Prepared, bool]:
    """The graph, and whether anything had to be rewritten to compute what the model once did.

    `loops` are the layers that stay loops in the ONNX file. Their marks hold every step, padded ones too.
    """
    tracer = LayerMarker(source, notes, loops, _twins(source, notes))
    prepared = prepare(trace(source, options, notes, tracer.changes), options, notes)
    version = source.version
    if version.generation == 1:
        notes.add("assumption", "Keras 1 no longer runs, so its layers are computed by their Keras 2 equivalents.")
    if version.is_tfjs:
        what = "Layers and masks" if tracer.saw_mask else "Layers"
        notes.add("assumption", f"{what} follow the rules of TensorFlow.js 4.22, re-created on Keras {version.text}.")
        return prepared, True
    if tracer.saw_mask and version.text != source.keras.__version__:
        notes.add(
            "assumption",
            f"Masks follow the rules of Keras {version.text}, as re-created on Keras {source.keras.__version__}.",
        )
        return prepared, True
    return prepared, bool(tracer.twins or source.stored or source.is_altered or version.generation == 1)


def _twins(source: KerasModel, notes: Notes) -> dict[str, Layer]:
    twins = {}
    for visit in source.recurrent_layers():
        if source.is_cudnn(visit.layer) and visit.layer.built:
            if visit.layer.time_major and visit.layer.go_backwards:
                raise RefusedError(
                    f"'{visit.path}' is a time-major cuDNN layer that goes backwards, for which Keras reverses "
                    "the batch and not time. Rebuild it batch-major."
                )
            twins[visit.path] = standard_twin(
                source, visit.layer, return_sequences=visit.layer.return_sequences, return_state=True
            )
            notes.add(
                "assumption",
                "cuDNN layers compute what standard ones do with the weights that tf-keras converts for them.",
            )
    return twins


class LayerMarker:
    """Marks the sequence of each layer that runs Keras's loop. `twins`, by path, compute in place of layers."""

    def __init__(self, source: KerasModel, notes: Notes, loops: Collection[str], twins: dict[str, Layer]) -> None:
        self.source, self.notes, self.loops, self.twins = source, notes, loops, twins
        self.saw_mask = False

    @contextmanager
    def changes(self, marks: dict[str, tf.Tensor]) -> Iterator[None]:
        calls: Counter[str] = Counter()
        with ExitStack() as stack:
            for visit in self.source.recurrent_layers():
                if twin := self.twins.get(visit.path):
                    stack.enter_context(computed_by(twin, visit.layer))
                tap = partial(self.tapped_call, visit, marks, calls, tf.compat.v1.get_default_graph())
                stack.enter_context(wrapped_call(visit.layer, tap))
            yield

    def tapped_call(
        self,
        visit: Visit,
        marks: dict[str, tf.Tensor],
        calls: Counter[str],
        top: tf.Graph,
        call: LayerCall,
        inputs: Tensors,
        **arguments: object,
    ) -> Tensors:
        """Call the layer, and mark the output of each step in the order in which the steps ran."""
        source, layer = self.source, visit.layer
        mask = tf.nest.flatten(arguments.get("mask"))[0]
        self.saw_mask |= mask is not None
        if mask is not None and zeroes_the_wrong_steps(layer) and layer.return_sequences:
            self.notes.add(
                "warning",
                f"'{visit.path}' is unrolled and goes backwards, so Keras zeroes its outputs by the mask in the wrong "
                "order. The ONNX file does the same.",
            )
        if isinstance(sequence := tf.nest.flatten(inputs)[0], tf.RaggedTensor):
            mask = tf.sequence_mask(sequence.row_lengths(), tf.shape(sequence.to_tensor())[1])
            self.note_reversed_rows(visit)
        is_loop = call_name(visit.path, calls[visit.path]) in self.loops
        stack = None if is_loop else source.stacked_cells(layer)
        paths = [visit.path] if stack is None else [f"{visit.path}/cell_{depth}" for depth in range(len(stack))]
        names = [call_name(path, calls[visit.path]) for path in paths]
        calls[visit.path] += 1
        is_called_per_step = source.version.generation == 3 and any(
            isinstance(parent, source.keras.layers.TimeDistributed) for parent in visit.parents
        )
        if is_called_per_step or tf.compat.v1.get_default_graph() is not top:
            return call(inputs, **arguments)
        with _tapping_loop(loop_module(source), layer, None if is_loop else mask, marks, names):
            return call(inputs, **arguments)

    def note_reversed_rows(self, visit: Visit) -> None:
        layer, installed = visit.layer, self.source.keras.__version__
        if layer.go_backwards and layer.return_sequences and self.source.version.text != installed:
            self.notes.add(
                "assumption", f"'{visit.path}' reverses each ragged row within its own length, as in Keras {installed}."
            )


def _tapping_loop(
    module: ModuleType, layer: Layer, mask: tf.Tensor | None, marks: dict[str, tf.Tensor], names: list[str]
) -> AbstractContextManager[None]:
    """Wrap `module.rnn`, the function in which Keras loops over time, so that it marks what each step outputs.

    `names` are those of the layer's cells, bottom first.
    """
    run_loop = module.rnn

    def time_major(tensor: tf.Tensor) -> tf.Tensor:
        order = [1, 0, *range(2, tensor.shape.rank)]
        return tensor if getattr(layer, "time_major", False) else tf.transpose(tensor, order)

    def mark(name: str, hidden: Tensors) -> None:
        if tf.is_tensor(hidden) and (hidden.shape.rank or 0) >= 3 and hidden.dtype.is_floating:
            marks[HIDDEN + name] = time_major(hidden)
            if mask is not None:
                real = time_major(tf.cast(mask if mask.shape.rank == 2 else mask[..., 0], tf.bool))
                marks[REAL + name] = tf.reverse(real, [0]) if layer.go_backwards else real

    def tapped_loop(step: LayerCall, *args: object, **options: object) -> Tensors:
        with patched(module, rnn=run_loop):  # a custom cell may run loops of its own
            options["return_all_outputs"] = True
            last, outputs, states = run_loop(step, *args, **options)
            unzeroed = options | {"zero_output_for_mask": False}
            for depth, name in enumerate(names[:-1]):
                mark(name, run_loop(partial(_lower_output, layer, depth, step), *args, **unzeroed)[1])
            is_spoiled = mask is not None and zeroes_the_wrong_steps(layer)
            mark(names[-1], run_loop(step, *args, **unzeroed)[1] if is_spoiled else outputs)
        return last, outputs, states

    return patched(module, rnn=tapped_loop)


def _lower_output(layer: Layer, depth: int, step: LayerCall, *arguments: Tensors) -> Tensors:
    """A step of a stack of cells that outputs the hidden state of one of them."""
    _, states = step(*arguments)
    return states_by_cell(layer.cell, tf.nest.flatten(states))[depth][0], states


def _process_batch(
    twin: Layer, inputs: tf.Tensor, initial_state: Sequence[tf.Tensor]
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    output, *states = twin.call(inputs, initial_state=list(initial_state), training=False)
    return output, states
