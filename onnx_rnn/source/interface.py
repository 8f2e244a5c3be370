"""A source is whatever the user hands to a command: a file, a folder or a live model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.option_table import DEFAULT_OPSET, DEFAULT_TIMEOUT
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.probes.generating import run_meaningfully
from onnx_rnn.gate.reference import Probe, Reference
from onnx_rnn.gate.runner import Rejected, Runner
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.recurrence.layers import FoundLayer
from onnx_rnn.recurrence.value import Recurrence
from onnx_rnn.source.description import Dropout, Inspection

if TYPE_CHECKING:  # `verify` must not wait for onnx_ir
    from onnx_rnn.onnx_graph.simplified import Keep


@dataclass(frozen=True)
class Identity:
    format: str
    """Such as "Keras HDF5"."""
    producer: str
    """Such as "Keras 2.2.4"."""
    sha256: str


@dataclass(frozen=True)
class Export:
    """How to write a source as ONNX. Each field is the keyword of `convert` of the same name."""

    opset: int = DEFAULT_OPSET
    require_canonical: bool = False
    streaming: bool = False
    targets: Sequence[str] = ()
    data: Data | None = None
    seed: int = 0
    keep: Keep = None
    """For `decoder`: it is called with the graph as `cleanup.simplify` leaves it."""


class Source(ABC):
    """Opening a source only recognises it. Each method loads what it needs, and may raise RefusedError."""

    shows_masks = True
    """Whether its layers tell a mask from lengths. An ONNX node takes lengths in both cases."""
    timeout = DEFAULT_TIMEOUT
    """The seconds that one run of the original may take, if that runs in a process of its own."""

    def __init__(self, resources: ExitStack, notes: Notes) -> None:
        """Whatever must be closed or deleted goes into `resources`. The source is usable until that is closed."""
        self.resources, self.notes = resources, notes

    def as_model(self) -> Source:
        """The model to run. For a file of weights alone, its architecture may lie beside it."""
        return self

    # What it is.

    @property
    @abstractmethod
    def identity(self) -> Identity: ...

    @property
    def specs(self) -> Sequence[InputSpec]:
        """Its inputs."""
        return self.runner.specs

    @abstractmethod
    def inspect(self) -> Inspection:
        """Describe it without running any of its code. What `convert` would refuse is listed, and not raised."""

    def dropout(self) -> list[Dropout] | None:
        """Where it has dropout, or None if the format does not show that."""
        return None

    def is_saved_with_dropout_on(self) -> bool:
        """Whether the file gives another answer on each run, so that loading it had to switch its dropout off."""
        return False

    @abstractmethod
    def layers(self) -> list[FoundLayer]:
        """Its recurrent layers, in the directions and pairs that `convert` gives them."""

    def layers_to_export(self, forget_bias: float | None, gate_activation: str | None) -> list[FoundLayer]:
        """Its layers for `weights`. The arguments say what a file of weights alone cannot."""
        if (forget_bias, gate_activation) != (None, None):
            raise RefusedError(
                "--forget-bias and --gate-activation are for weights alone, and this model states both. Leave them out."
            )
        return self.layers()

    @cached_property
    def comparable_layers(self) -> list[FoundLayer]:
        """Its layers or, with a warning, none. The original may still run even if its layers cannot be read."""
        try:
            return self.layers()
        except RefusedError as error:
            self.notes.add("warning", f"Its recurrent layers cannot be read, so only outputs are compared. {error}")
            return []

    @property
    def recurrences(self) -> list[Recurrence]:
        return [recurrence for layer in self.comparable_layers for recurrence in layer.recurrences]

    # Its ONNX graph, with a node for each recurrence.

    def for_streaming(self) -> Source:
        """The same model with a free time axis."""
        return self

    @abstractmethod
    def export(self, path: Path, final_name: str, how: Export) -> None:
        """Write it as ONNX, with our metadata. The file at `path` will later be renamed to `final_name`."""

    def as_onnx(self) -> OnnxFile:
        """Its ONNX form, in a scratch folder and not verified."""
        path = Path(self.resources.enter_context(TemporaryDirectory(prefix="onnx-rnn-")), "model.onnx")
        self.export(path, path.name, Export())
        return OnnxFile(path)

    # The original, run by its own framework.

    @property
    @abstractmethod
    def runner(self) -> Runner: ...

    @abstractmethod
    def reference(self, data: Data | None, seed: int) -> Reference:
        """Run the original on the CPU, on generated probes and on `data`."""

    def record(self, data: Data | None, seed: int, cudnn: bool) -> Reference:
        """The same with the strongest evidence that this machine allows, such as a run on its GPU.

        `cudnn` lets the framework choose cuDNN for a layer that does not demand it.
        """
        return self.reference(data, seed)

    def extended(self, reference: Reference, probes: Sequence[Probe], seed: int) -> Reference:
        """Its own reference, with what it computes from these probes' inputs. Those that it rejects are left out."""
        further = []
        for probe in probes:
            with suppress(Rejected):
                further.append(replace(run_meaningfully(self.runner, probe.name, probe.inputs), is_extreme=True))
        return replace(reference, probes=[*reference.probes, *self.runner.with_noise(further, seed)])
