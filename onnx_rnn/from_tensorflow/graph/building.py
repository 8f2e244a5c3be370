"""Add common ops to a graph, without spelling out their attributes. Not for use inside a loop or a branch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.graph import Graph


class Ops:
    def __init__(self, graph: Graph, scope: str) -> None:
        self.graph, self.scope = graph, scope

    def _add(self, op: str, inputs: Sequence[str], **attrs: object) -> str:
        return self.graph.add(f"{self.scope}/{op}", op, inputs, (), **attrs).output()

    def integers(self, value: int | Sequence[int]) -> str:
        return self.graph.add_constant(f"{self.scope}/Const", np.asarray(value, np.int32))

    def plain(self, op: str, *inputs: str) -> str:
        """An op whose only attribute is the type of its last input."""
        return self._add(op, inputs, T=self.graph.dtype(inputs[-1]))

    def logical_not(self, tensor: str) -> str:
        return self._add("LogicalNot", [tensor])

    def cast(self, tensor: str, dtype: tf.DType) -> str:
        source = self.graph.dtype(tensor)
        return tensor if source == dtype else self._add("Cast", [tensor], SrcT=source, DstT=dtype)

    def shape(self, tensor: str) -> str:
        return self._add("Shape", [tensor], T=self.graph.dtype(tensor), out_type=tf.int32)

    def size(self, tensor: str, axis: int) -> str:
        return self.index(self.shape(tensor), axis)

    def index(self, tensor: str, *parts: int | slice) -> str:
        """`tensor[parts]`, for whole numbers and slices with no step."""

        def mask(flags: Sequence[bool]) -> int:
            return sum(flag << axis for axis, flag in enumerate(flags))

        spans = [part if isinstance(part, slice) else slice(part, part + 1) for part in parts]
        bounds = ([span.start or 0 for span in spans], [span.stop or 0 for span in spans], [1] * len(spans))
        return self._add(
            "StridedSlice",
            [tensor, *map(self.integers, bounds)],
            T=self.graph.dtype(tensor),
            Index=tf.int32,
            begin_mask=mask([span.start is None for span in spans]),
            end_mask=mask([span.stop is None for span in spans]),
            shrink_axis_mask=mask([isinstance(part, int) for part in parts]),
            ellipsis_mask=0,
            new_axis_mask=0,
        )

    def gather(self, tensor: str, indices: str) -> str:
        types = {"Tparams": self.graph.dtype(tensor), "Tindices": self.graph.dtype(indices), "Taxis": tf.int32}
        return self._add("GatherV2", [tensor, indices, self.integers(0)], batch_dims=0, **types)

    def transpose(self, tensor: str, order: Sequence[int]) -> str:
        return self._add("Transpose", [tensor, self.integers(order)], T=self.graph.dtype(tensor), Tperm=tf.int32)

    def move_to_front(self, tensor: str, axis: int, rank: int) -> str:
        return self.transpose(tensor, [axis, *(other for other in range(rank) if other != axis)]) if axis else tensor

    def reverse(self, tensor: str, axis: int) -> str:
        return self._add("ReverseV2", [tensor, self.integers([axis])], T=self.graph.dtype(tensor), Tidx=tf.int32)

    def reshape(self, tensor: str, shape: str) -> str:
        return self._add("Reshape", [tensor, shape], T=self.graph.dtype(tensor), Tshape=tf.int32)

    def expand(self, tensor: str, axis: int) -> str:
        return self._add("ExpandDims", [tensor, self.integers(axis)], T=self.graph.dtype(tensor), Tdim=tf.int32)

    def squeeze(self, tensor: str, axis: int) -> str:
        return self._add("Squeeze", [tensor], T=self.graph.dtype(tensor), squeeze_dims=[axis])

    def concat(self, tensors: Sequence[str], axis: int) -> str:
        if len(tensors) == 1:
            return tensors[0]
        return self._add(
            "ConcatV2", [*tensors, self.integers(axis)], T=self.graph.dtype(tensors[0]), N=len(tensors), Tidx=tf.int32
        )

    def stack(self, tensors: Sequence[str]) -> str:
        return self._add("Pack", tensors, T=self.graph.dtype(tensors[0]), N=len(tensors), axis=0)

    def unstack(self, tensor: str, count: int) -> list[str]:
        return self.graph.maker(self._add("Unpack", [tensor], T=self.graph.dtype(tensor), num=count, axis=0)).outputs()

    def fill(self, shape: str, value: str) -> str:
        return self._add("Fill", [shape, value], T=self.graph.dtype(value), index_type=tf.int32)

    def zero(self, like: str) -> str:
        return self.graph.add_constant(f"{self.scope}/zero", np.zeros((), self.graph.dtype(like).as_numpy_dtype))

    def range(self, limit: str) -> str:
        return self._add("Range", [self.integers(0), limit, self.integers(1)], Tidx=tf.int32)
