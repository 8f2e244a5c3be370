"""A model that can be run on probes, whatever its framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from onnx_rnn.core.array import Array
from onnx_rnn.core.inputs import Feed, InputSpec
from onnx_rnn.gate.reference import Probe


class Rejected(Exception):
    """A model does not accept these inputs, or makes nothing of them that could be compared. The message says why."""


class Runner(ABC):
    specs: Sequence[InputSpec]
    outputs: Sequence[str]
    states: Sequence[str]
    """Each NAME for which the model has an input NAME_in and an output NAME_out."""

    @abstractmethod
    def run(self, name: str, feed: Feed) -> Probe:
        """The outputs, and the sequence of each recurrent layer that can be read. Raises Rejected."""

    @abstractmethod
    def with_noise(self, probes: Sequence[Probe], seed: int) -> list[Probe]:
        """Its own probes, with how far each result moves when the weights are off by a rounding error."""

    @abstractmethod
    def matrices(self, rows: int) -> list[Array]:
        """The stored matrices that have this many rows. `compare` looks for embedding tables among them."""
