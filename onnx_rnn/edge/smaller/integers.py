"""Write int8 arithmetic in standard ops. This uses plain protos, since the gate's installation has no onnx-ir."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnx_rnn.core.array import Array


@dataclass(frozen=True)
class Matrix:
    """Weights as [inputs, outputs] in int8, and the scale of each output or of all."""

    values: Array
    scale: Array

    def by_direction(self) -> list[Matrix]:
        """The matrices of a recurrent node, which holds them along a first axis."""
        return list(map(Matrix, self.values, self.scale))

    def columns(self, chosen: slice) -> Matrix:
        return Matrix(self.values[:, chosen], self.scale[chosen] if self.scale.ndim else self.scale)


@dataclass
class Writer:
    """Collects nodes and stored tensors, whose names start with `prefix`."""

    prefix: str
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    tensors: dict[str, Array] = field(default_factory=dict)

    def node(self, op_type: str, inputs: list[str | Array], outputs: int, **attributes: Any) -> list[str]:
        """Add a node, and return the names of its outputs. An input that is an array is stored."""
        name = f"{self.prefix}/{op_type}_{len(self.nodes)}"
        names = [one if isinstance(one, str) else self.store(f"{name}/in{at}", one) for at, one in enumerate(inputs)]
        results = [f"{name}/out{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, name, **attributes))
        return results

    def op(self, op_type: str, *inputs: str | Array, **attributes: Any) -> str:
        return self.node(op_type, list(inputs), 1, **attributes)[0]

    def store(self, name: str, array: Array) -> str:
        self.tensors[name] = np.asarray(array)
        return name

    def name_last(self, name: str) -> None:
        """Give the newest node's output this name."""
        self.nodes[-1].output[0] = name

    def product(self, x: str, weights: Matrix, stored_as: str) -> str:
        """`x @ weights`, with x rounded to 8 bits over its own range. ONNX Runtime fuses these and a bias into one."""
        values = self.store(f"{stored_as}/int8", weights.values)
        scale = self.store(f"{stored_as}/scale", weights.scale)
        small, x_scale, x_zero = self.node("DynamicQuantizeLinear", [x], 3)
        sums = self.op("Cast", self.op("MatMulInteger", small, values, x_zero), to=onnx.TensorProto.FLOAT)
        return self.op("Mul", sums, self.op("Mul", x_scale, scale))
