"""Run a model on generated inputs and on the user's data, and keep what it computes as probes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from onnx_rnn.core.errors import RefusedError, UnverifiedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.probes.data import Data, load_data
from onnx_rnn.gate.probes.generating import Generator, run_meaningfully
from onnx_rnn.gate.reference import Probe
from onnx_rnn.gate.runner import Rejected, Runner


class NoProbeAcceptedError(UnverifiedError):
    """The model rejects most generated probes, and the user gave no data."""


class DataRejectedError(RefusedError):
    """The model rejects the user's data."""


def record_probes(runner: Runner, data: Data | None, seed: int, notes: Notes) -> list[Probe]:
    """The generated probes that the model accepts, followed by those of the user's data."""
    supplied = [] if data is None else _supplied(runner, data, notes)
    generator = Generator(runner, seed)
    generator.generate()
    if problem := _too_few_accepted(generator):
        if not supplied:
            raise NoProbeAcceptedError(
                f"{problem}: {generator.rejected[0][1]} Give valid inputs with --data, or their sizes with --shape."
            )
        notes.add("warning", f"{problem}, so {'little but' if generator.made else 'only'} your data was compared.")
    if generator.made:
        _note_changes(generator, notes)
    return [*(probe for _, probe in generator.made), *supplied]


def _too_few_accepted(generator: Generator) -> str | None:
    """A model that takes only a few probes takes them by chance, so its inputs are not what we think."""
    accepted = sum(not plan.is_optional for plan, _ in generator.made)
    rejected = sum(not plan.is_optional for plan, _ in generator.rejected)
    if not generator.made:
        return "The original accepts none of the generated probes"
    if rejected > accepted:
        return f"The original accepts only {accepted} of the {accepted + rejected} ordinary probes"
    return None


def _note_changes(generator: Generator, notes: Notes) -> None:
    def note(text: str, names: Iterable[str]) -> None:
        if listed := ", ".join(names):
            notes.add("info", f"{text}: {listed}.")

    note(
        "The original fails or gives NaN on these probes, which are left out",
        (plan.name for plan, _ in generator.rejected),
    )
    note(
        "The original's state grows without bound on these probes, so they were made smaller or shorter until it "
        "did not",
        generator.calmed,
    )
    note(
        "The model's results are large, so these probes were shortened",
        (f"{plan.name} (to {plan.time} steps)" for plan in generator.shortened),
    )
    note("The model's results are large, so these probes were left out", generator.skipped)


def _supplied(runner: Runner, data: Data, notes: Notes) -> list[Probe]:
    feeds = load_data(data, runner.specs, runner.states, notes)
    names = ["your data"] if len(feeds) == 1 else [f"your data, part {n + 1}" for n in range(len(feeds))]
    try:
        probes = [run_meaningfully(runner, name, feed) for name, feed in zip(names, feeds, strict=True)]
    except Rejected as rejection:
        raise DataRejectedError(
            f"The original model does not accept --data: {rejection} Check its ids and lengths."
        ) from rejection
    return [replace(probe, is_user_data=True) for probe in probes]
