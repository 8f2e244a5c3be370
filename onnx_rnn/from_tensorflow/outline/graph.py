"""Describe a TensorFlow graph as its file has it, and find the options that `convert` needs for it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.files import graph_files as tensorflow_files
from onnx_rnn.from_tensorflow.files.locating import Located
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, as_tensor, index_of, node_of, plain_name
from onnx_rnn.from_tensorflow.graph.inline import inline_calls
from onnx_rnn.from_tensorflow.graph.likely_outputs import find_outputs, likely_outputs
from onnx_rnn.from_tensorflow.outline.dropout import FUSED_OPS, PLACEHOLDERS, GraphDropout
from onnx_rnn.source.description import Inspection, LayerSummary, TensorSummary

_PIPELINE_OPS = ("IteratorGetNext", "IteratorGetNextSync", "QueueDequeueV2", "QueueDequeueManyV2", "QueueDequeueUpToV2")
_PREPROCESSING = re.compile(r"(?:input pipeline|lookup tables|number of bins)\. Give --inputs (\S+) to start after it")
_MOST_ATTEMPTS = 8
_CUDNN_KINDS = {"lstm": "LSTM", "gru": "GRU"}


def _last_nodes(graph: Graph) -> list[str]:
    read = {name for node in graph for name in (*map(node_of, node.inputs), *node.controls)}
    return [node.name for node in graph if node.name not in read]


class GraphOutline:
    def __init__(self, found: Located, options: SourceOptions) -> None:
        self.obstacles: list[str] = []
        self.options = options
        file = self._read(found)
        graph = self._graph = file.raw.graph
        self._choose_outputs()
        graph.prune()
        inline_calls(graph, file.raw.library)
        cut = self._cut = {*graph.inputs.values(), *map(as_tensor, options.inputs)}
        graph.nodes = {node.name: node for node in graph.ancestors(graph.outputs.values(), controls=True)}

        def is_fed(tensor: str) -> bool:
            op = graph.maker(tensor).op
            return op in _PIPELINE_OPS or (tensor in cut and op not in PLACEHOLDERS)

        self._needed = graph.ancestors(graph.outputs.values(), stop=is_fed)
        self._dropout = GraphDropout(graph)
        self._names = {node_of(tensor): name for name, tensor in graph.inputs.items()}
        self._rates = {self._name(node): node.attrs["dtype"].is_bool for node in self._dropout.rate_inputs()}
        fed = [node for node in self._needed if node.op in PLACEHOLDERS]
        flags = [self._name(node) for node in fed if node.attrs["dtype"].is_bool and not node.attrs["shape"].rank]
        inputs = [self._summary(node) for node in fed if self._name(node) not in (*flags, *self._rates)]
        self._cut_pipeline([tensor.name for tensor in inputs])
        if not (self._cut or self.options.inputs or fed):
            self.obstacles.append("The graph has no placeholder, so --inputs must name the tensors to feed.")
        self.inspection = Inspection(
            file.format,
            file.producer,
            [*(TensorSummary(k) for k, t in graph.inputs.items() if node_of(t) in graph.nodes and is_fed(t)), *inputs],
            [TensorSummary(name) for name in graph.outputs],
            list(dict.fromkeys([*flags, *self._rates])),
            self._dropout.described(),
            list(self._layers()),
        )

    def _read(self, found: Located) -> tensorflow_files.TensorFlowFile:
        read = tensorflow_files.read_checkpoint if found.content == "checkpoint" else tensorflow_files.read_file
        try:
            return read(found.path, self.options, found.scratch, Notes())
        except RefusedError as error:
            if self.options.signature or not (several := re.search(r"several signatures: ([^,]+),", str(error))):
                raise
            self.obstacles.append(str(error))
            self.options = replace(self.options, signature=several[1])
            return read(found.path, self.options, found.scratch, Notes())

    def _choose_outputs(self) -> None:
        graph = self._graph
        tensors = {plain_name(name): graph.outputs.get(name, as_tensor(name)) for name in self.options.outputs}
        graph.outputs = {name: t for name, t in tensors.items() if node_of(t) in graph.nodes} or graph.outputs
        if not graph.outputs:
            try:
                graph.outputs = find_outputs(graph, Notes())
            except RefusedError:
                likely = likely_outputs(graph)
                ends = [name for name in likely if graph.nodes[name].op != "Exit"] or likely
                chosen = [name for name in ends if "/" not in name] or ends  # the author named these
                graph.outputs = {name: as_tensor(name) for name in chosen or _last_nodes(graph)}
                if chosen and not self.options.outputs:
                    others = ", ".join([name for name in likely if name not in chosen][:8])
                    self.obstacles.append(
                        "The graph does not say which tensors are its outputs, so --outputs must. The line has the "
                        f"likeliest.{f' Others are {others}.' if others else ''}"
                    )
                    self.options = replace(self.options, outputs=chosen)

    def _name(self, node: Node) -> str:
        return self._names.get(node.name, node.name)

    def _summary(self, node: Node) -> TensorSummary:
        shape = node.attrs["shape"]
        sizes = None if shape.rank is None else tuple("?" if size is None else size for size in shape.as_list())
        return TensorSummary(self._name(node), node.attrs["dtype"].name, sizes)

    def _cut_pipeline(self, placeholders: list[str]) -> None:
        read = {t for node in self._needed for t in node.inputs if self._graph.maker(t).op in _PIPELINE_OPS} - self._cut
        if read and not self.options.inputs:
            cuts = [plain_name(tensor) for tensor in sorted(read, key=lambda t: (node_of(t), index_of(t)))]
            self.obstacles.append(f"The graph reads from an input pipeline, which is cut off at {', '.join(cuts)}.")
            required = [name for name in placeholders if name not in self.options.set]
            self.options = replace(self.options, inputs=[*cuts, *required])

    def cut_off(self, refusal: str) -> bool:
        """Start after the preprocessing that `convert` refuses, if no recurrent layer is lost by that."""
        graph, advice = self._graph, _PREPROCESSING.search(refusal)
        cuts = {as_tensor(name) for name in advice[1].split(",")} if advice else set()
        if not cuts or cuts <= self._cut or not all(node_of(tensor) in graph.nodes for tensor in cuts):
            return False
        if any(node.op in (*FUSED_OPS, "Tanh", "Sigmoid") for node in graph.ancestors(cuts)):
            return False
        self._cut |= cuts | {*map(as_tensor, self.options.inputs)}
        needed = graph.ancestors(graph.outputs.values(), stop=self._cut.__contains__)
        names = {tensor: name for name, tensor in graph.inputs.items()}
        read = [tensor for node in needed for tensor in node.inputs if tensor in self._cut]
        fed = [node.output() for node in needed if node.op in PLACEHOLDERS[:2]]
        inputs = dict.fromkeys(names.get(tensor, plain_name(tensor)) for tensor in (*read, *fed))
        steering = {*self.inspection.switches, *map(plain_name, self.options.set)}
        self.options = replace(self.options, inputs=[name for name in inputs if name not in steering])
        self.obstacles.append(refusal)
        return True

    def _layers(self) -> Iterator[LayerSummary]:
        """What can be said without the weights."""
        for node in self._needed:
            if node.op.startswith("CudnnRNN") and node.op in FUSED_OPS:
                direction = "bidirectional" if node.attrs["direction"] == "bidirectional" else "forward"
                kind = _CUDNN_KINDS.get(node.attrs["rnn_mode"], "RNN")
                yield LayerSummary(node.name, node.op, kind, direction=direction, layout="cudnn")
            elif node.op in FUSED_OPS:
                yield LayerSummary(node.name, node.op, "GRU" if "GRU" in node.op else "LSTM", layout="graph")
            elif node.op == "LoopCond":
                yield LayerSummary(node.name.removesuffix("/LoopCond"), "loop", layout="graph")

    def attempts(self) -> Iterator[SourceOptions]:
        """Options to try, the likeliest first. Only one value of each rate turns its dropout off."""
        yield self.options
        open_rates = [name for name in self._rates if name not in map(plain_name, self.options.set)]
        choices = [
            (False,) if self._rates[n] else (1.0, 0.0) if "keep" in n.lower() else (0.0, 1.0) for n in open_rates
        ]
        for values in itertools.islice(itertools.product(*choices), _MOST_ATTEMPTS if choices else 0):
            inputs = [name for name in self.options.inputs if name not in open_rates]
            yield replace(
                self.options, inputs=inputs, set={**self.options.set, **dict(zip(open_rates, values, strict=True))}
            )
