"""A TFLite model as a `Runner`. LiteRT also gives each fused op's sequence, and what goes into a final softmax."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.inputs import Feed, InputSpec
from onnx_rnn.from_tflite.file.choosing import Chosen
from onnx_rnn.from_tflite.file.subgraphs import Model, Subgraph, integers, packed
from onnx_rnn.from_tflite.original.edits import dequantize_weights, perturb_weights, replace_lists
from onnx_rnn.from_tflite.original.process import LiteRT
from onnx_rnn.from_tflite.original.sequences import Place, reveal_layers
from onnx_rnn.gate.judgement.noise import PERTURBED_RUNS, with_distance
from onnx_rnn.gate.reference import Probe
from onnx_rnn.gate.runner import Rejected, Runner

_SATURATING = {"SOFTMAX": "Softmax", "LOGISTIC": "Sigmoid", "TANH": "Tanh"}


class LiteRunner(Runner):
    """Making one raises Rejected if LiteRT cannot load the model, or cannot prepare its ops."""

    def __init__(
        self, chosen: Chosen, litert: LiteRT, specs: Sequence[InputSpec] = (), places: Sequence[Place] = ()
    ) -> None:
        self.specs, self.outputs, self.states = specs, list(chosen.outputs), chosen.states
        self._chosen, self._litert, self._model = chosen, litert, copy.deepcopy(chosen.model)
        main = Subgraph(self._model)
        heads = {name: head for name, tensor in chosen.outputs.items() if (head := _head(main, tensor))}
        self._heads = {name: tensor for name, (tensor, _) in heads.items()}
        self.head_ops = {name: [op] for name, (_, op) in heads.items()}
        self._layers = reveal_layers(main, places)
        self._fetched = main.outputs[:] = list(dict.fromkeys([*main.outputs, *self._heads.values()]))
        self.has_lists = replace_lists(self._model)
        self._in_integers = copy.deepcopy(self._model)
        self.is_dequantized = dequantize_weights(self._model)
        self._slot, self._has_run_more_rows = "reference", False
        litert.load(self._slot, packed(self._model))
        litert.run(self._slot, [])

    def run(self, name: str, feed: Feed) -> Probe:
        return replace(self.series([feed])[0], name=name)

    def series(self, feeds: Sequence[Feed]) -> list[Probe]:
        """Call the model on each feed in turn, with no reset in between. They must have equal shapes."""
        rows, at_once = self._rows(feeds[0])
        if rows == at_once:
            return self._probes(feeds, self._calls(feeds))
        groups = np.resize(np.arange(rows), (-(-rows // at_once), at_once))  # the last one is filled up
        parts = [self._probes(feeds, self._calls(feeds, group)) for group in groups]
        return [_joined(probes, at_once, rows) for probes in zip(*parts, strict=True)]

    def _calls(self, feeds: Sequence[Feed], rows: Array | None = None) -> list[Array]:
        """Each input's values in all the feeds, or only these rows of them."""
        axes = {spec.name: spec.batch_axis for spec in self.specs}
        stacked = ((np.stack([feed[name] for feed in feeds]), axes.get(name)) for name in self._chosen.inputs)
        return [array if rows is None or axis is None else array.take(rows, axis + 1) for array, axis in stacked]

    def _rows(self, feed: Feed) -> tuple[int, int]:
        """The feed's batch, and the one that LiteRT can run."""
        main = self._chosen.main
        for spec in self.specs:
            if (axis := spec.batch_axis) is not None:
                tensor, rows = self._chosen.inputs[spec.name], feed[spec.name].shape[axis]
                is_free = main.shape(tensor)[axis] is None and self._takes_more_rows(feed)
                return rows, rows if is_free else integers(main.tensors[tensor].shape)[axis]
        return 1, 1

    def _takes_more_rows(self, feed: Feed) -> bool:
        """A file may declare a free batch, though a fused op's state or a loop's list has room for only one row."""
        if not self._has_run_more_rows:
            with suppress(Rejected):
                self._litert.run(self._slot, self._calls([feed], np.zeros(3, int)))
                self._has_run_more_rows = True
        return self._has_run_more_rows

    def _probes(self, feeds: Sequence[Feed], calls: list[Array]) -> list[Probe]:
        probes = []
        for feed, *results in zip(feeds, *self._litert.run(self._slot, calls), strict=True):
            values = dict(zip(self._fetched, map(np.asarray, results), strict=True))
            outputs = {name: values[tensor] for name, tensor in self._chosen.outputs.items()}
            heads = {name: values[tensor].reshape(outputs[name].shape) for name, tensor in self._heads.items()}
            layers = {name: read(values) for name, read in self._layers.items()}
            probes.append(Probe("", feed, outputs, layers, heads=heads))
        return probes

    def edited(self, edit: Callable[[Model], object]) -> LiteRunner:
        """A runner for a changed copy of the model. It is valid until the next one is made."""
        edit(model := copy.deepcopy(self._model))
        return self._running(model)

    def in_integers(self) -> LiteRunner:
        """The same for the model with its quantized ops as the file has them."""
        return self._running(self._in_integers)

    def _running(self, model: Model) -> LiteRunner:
        other = copy.copy(self)
        other._slot = "variant"
        self._litert.load(other._slot, packed(model))
        return other

    def with_noise(self, probes: Sequence[Probe], seed: int) -> list[Probe]:
        random, result = np.random.default_rng([seed, len(probes)]), list(probes)
        for _ in range(PERTURBED_RUNS):
            runner = self.edited(lambda model: perturb_weights(model, random))
            for index, probe in enumerate(result):
                with suppress(Rejected):
                    result[index] = with_distance(probe, probe, runner.run(probe.name, probe.inputs))
        return result

    def matrices(self, rows: int) -> list[Array]:
        main = self._chosen.main
        tables = (op.inputs[0] for op in main.with_kind("GATHER") if main.dtype(op.inputs[0]) == "float32")
        return [table for table in map(main.constant, tables) if table is not None and table.shape[:-1] == (rows,)]


def _head(graph: Subgraph, output: int) -> tuple[int, str] | None:
    """What goes into the saturating op that makes an output, and that op's name in ONNX."""
    while op := graph.maker(output, "RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
        output = op.inputs[0]
    op = graph.maker(output, *_SATURATING)
    return (op.inputs[0], _SATURATING[graph.kind(op)]) if op and getattr(op.builtinOptions, "beta", 1) == 1 else None


def _joined(parts: Sequence[Probe], at_once: int, rows: int) -> Probe:
    """One probe from those for each group of its rows."""

    def join(groups: Sequence[dict[str, Array]], axis: int) -> dict[str, Array]:
        if any(array.shape[axis : axis + 1] != (at_once,) for array in groups[0].values()):
            raise Rejected(f"it runs only on a batch of {at_once}, and a result of it has no axis of rows.")
        return {name: np.concatenate([g[name] for g in groups], axis).take(range(rows), axis) for name in groups[0]}

    outputs, heads = join([part.outputs for part in parts], 0), join([part.heads for part in parts], 0)
    return replace(parts[0], outputs=outputs, heads=heads, layers=join([part.layers for part in parts], 1))
