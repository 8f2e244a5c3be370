"""Look at and edit one subgraph of a model that the schema's own reader has unpacked. A tensor is its index."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from onnx_rnn.core.array import Array

Model = Any
Operator = Any

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
NUMERIC_TYPES = ("float32", "float16", "bool", "int8", "uint8", "int16", "int32", "int64")
ABSENT = -1
"""In place of an optional input."""
_UNPACKING = ("DEQUANTIZE", "GATHER")
_CALLEES = ("condSubgraphIndex", "bodySubgraphIndex", "thenSubgraphIndex", "elseSubgraphIndex")


def integers(vector: Iterable[int] | None) -> list[int]:
    """The reader gives None for a vector that the file leaves out."""
    return [] if vector is None else [int(number) for number in vector]


def text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def numbered(name: str, taken: Collection[str]) -> str:
    """The first of `name`, `name_1`, `name_2`, ... that is not taken."""
    return next(one for count in range(len(taken) + 1) if (one := f"{name}_{count}" if count else name) not in taken)


def packed(model: Model) -> bytes:
    builder = flatbuffers.Builder(sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None) + 4096)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def callees(op: Operator) -> list[int]:
    """The subgraphs that a loop or a branch runs."""
    return [getattr(op.builtinOptions, key) for key in _CALLEES if hasattr(op.builtinOptions, key)]


class Subgraph:
    """Its `inputs`, `outputs` and `ops` are the model's own lists, so changing them in place changes the model."""

    def __init__(self, model: Model, index: int = 0) -> None:
        self.model, self.index, self.stored = model, index, model.subgraphs[index]
        self.tensors, self.ops = self.stored.tensors, self.stored.operators
        self.inputs: list[int] = self.stored.inputs
        self.outputs: list[int] = self.stored.outputs
        self.known: dict[int, Array] = {}
        """The inputs that count as constants. The model is not changed by that."""

    def kind(self, op: Operator) -> str:
        """The op's name, such as "ADD" or "FlexTensorListStack"."""
        code = self.model.operatorCodes[op.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        return text(code.customCode) if self.is_custom(op) else OP_NAMES.get(number, f"number {number}")

    def is_custom(self, op: Operator) -> bool:
        code = self.model.operatorCodes[op.opcodeIndex]
        return bool(max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.CUSTOM)

    def with_kind(self, *kinds: str) -> list[Operator]:
        return [op for op in self.ops if self.kind(op) in kinds]

    def maker(self, tensor: int, *kinds: str) -> Operator | None:
        """The op that computes the tensor, if it is of one of the kinds or none are given."""
        op = next((op for op in self.ops if tensor in op.outputs), None)
        return op if op and (not kinds or self.kind(op) in kinds) else None

    def needed(self, tensors: Iterable[int], given: Iterable[int] = ()) -> list[Operator]:
        """The ops that compute `tensors` from those `given`, in the order in which they run."""
        known, found = set(given), []
        wanted = set(tensors) - known
        for op in reversed(self.ops):
            if wanted.intersection(op.outputs):
                found.append(op)
                wanted |= set(op.inputs) - known
        return found[::-1]

    def name(self, tensor: int) -> str:
        return text(self.tensors[tensor].name)

    def dtype(self, tensor: int) -> str:
        return str(TYPE_NAMES.get(self.tensors[tensor].type, "unknown"))

    def shape(self, tensor: int) -> tuple[int | None, ...]:
        """None is a size that the file leaves free. Older converters give () for a tensor of unknown rank."""
        stored = self.tensors[tensor]
        return tuple(None if size < 0 else size for size in integers(stored.shapeSignature) or integers(stored.shape))

    def data(self, tensor: int) -> Array | None:
        """The bytes of a constant."""
        data = self.model.buffers[self.tensors[tensor].buffer].data
        return None if data is None or not len(data) else np.asarray(data, np.uint8)

    def constant(self, tensor: int) -> Array | None:
        """The tensor as it is stored, without its scale."""
        if (data := self.data(tensor)) is None:
            return self.known.get(tensor)
        return data.view(self.dtype(tensor)).reshape(integers(self.tensors[tensor].shape))

    def is_quantized(self, tensor: int) -> bool:
        scaling = self.tensors[tensor].quantization
        has_scale = scaling is not None and scaling.scale is not None and len(scaling.scale) > 0
        return has_scale and "int" in self.dtype(tensor)

    def hybrid_inputs(self, op: Operator) -> list[int]:
        """The quantized weights that an op takes beside floats. LiteRT then rounds those floats to 8 bits as well."""
        return [] if self.kind(op) in _UNPACKING else [t for t in op.inputs if t != ABSENT and self.is_quantized(t)]

    def reachable(self) -> Iterator[Subgraph]:
        """This subgraph and those that it runs, each once."""
        found, seen = [self], set[int]()
        for graph in found:
            yield graph
            new = sorted({index for op in graph.ops for index in callees(op)} - seen)
            seen.update(new)
            found += [Subgraph(self.model, index) for index in new]

    def add_tensor(self, dtype: str, shape: Sequence[int] = ()) -> int:
        tensor = schema.TensorT()
        tensor.type, tensor.shape = getattr(schema.TensorType, dtype.upper()), list(shape)
        self.tensors.append(tensor)
        return self._with_buffer(len(self.tensors) - 1, None)

    def add_constant(self, value: Array) -> int:
        return self.store(self.add_tensor(value.dtype.name, value.shape), value)

    def store(self, tensor: int, value: Array) -> int:
        """Make the tensor a constant, with a buffer that it shares with no other."""
        return self._with_buffer(tensor, np.frombuffer(value.tobytes(), np.uint8))

    def _with_buffer(self, tensor: int, data: Array | None) -> int:
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data, self.tensors[tensor].buffer = data, len(self.model.buffers) - 1
        return tensor

    def add_op(
        self, before: Operator | None, kind: str, inputs: Sequence[int], output: int, options: str = "", **settings: int
    ) -> int:
        """Add an op in front of another or at the end, and return `output`. `options` names the table of `settings`."""
        code, op = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
        code.version = 2 if kind == "BROADCAST_TO" else 1  # LiteRT has withdrawn its first version
        self.model.operatorCodes.append(code)
        op.opcodeIndex, op.inputs, op.outputs = len(self.model.operatorCodes) - 1, list(inputs), [output]
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            op.builtinOptions = getattr(schema, f"{options}T")()
            vars(op.builtinOptions).update(settings)
        self.ops.insert(self.ops.index(before) if before else len(self.ops), op)
        return output
