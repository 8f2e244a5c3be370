"""Write a source for a target, and check the written files against the original. Importing this loads TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.commands.shared.unmoved_outputs import unmoved_outputs
from onnx_rnn.core.errors import OnnxRnnError, RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.from_tensorflow.sources.base import TensorFlowSource
from onnx_rnn.from_tensorflow.sources.keras import KerasSource
from onnx_rnn.from_tensorflow.sources.weights import WeightsSource
from onnx_rnn.from_tensorflow.write_back.keras_files import refuse_other_masking, write_keras_file
from onnx_rnn.from_tensorflow.write_back.saved_models import SavedModelRunner, standard_graph, write_saved_model
from onnx_rnn.from_tensorflow.write_back.weights_files import rewrite_weights
from onnx_rnn.gate.judgement.judge import judge
from onnx_rnn.gate.judgement.providers import beyond_the_cpu
from onnx_rnn.gate.probes.data import Data
from onnx_rnn.gate.reference import Reference
from onnx_rnn.gate.report import ProbeResult, Report
from onnx_rnn.gate.runner import Runner
from onnx_rnn.gate.settings import Gate
from onnx_rnn.gate.two_models.agreement import Correspondence, CrossCheck, correspond
from onnx_rnn.gate.two_models.pairing import pair_up
from onnx_rnn.source.interface import Source

_KERAS_GENERATIONS = {"keras3": 3, "tf-keras": 2}


@dataclass(frozen=True)
class Rewriter:
    path: Path
    data: Data | None
    seed: int
    gate: Gate
    announce: Callable[[str], None]

    def write(self, source: Source, target: str, is_target_stated: bool) -> tuple[str, Report]:
        """What was written, which is `target` or "weights", and how it compares with the original."""
        if isinstance(source, WeightsSource):
            return "weights", self._weights(source, is_target_stated)
        if target == "saved-model" and isinstance(source, TensorFlowSource):
            return target, self._saved_model(source)
        if isinstance(source, KerasSource):
            return target, self._keras_file(source, _KERAS_GENERATIONS[target])
        if not isinstance(source, TensorFlowSource):
            raise RefusedError(
                f"`rewrite` takes TensorFlow and Keras models, and this is {source.identity.format}. Use `onnx-rnn "
                "convert`, or build the model in Keras and fill it from `onnx-rnn weights --layout keras`."
            )
        raise RefusedError(
            f"A {source.identity.format} has no Keras layers to write. Use --to saved-model, or build the model in "
            "Keras and fill it from `onnx-rnn weights --layout keras`. Give each layer the arguments that this "
            "prints, since Keras's defaults may compute something else."
        )

    def _weights(self, source: WeightsSource, is_target_stated: bool) -> Report:
        if not source.is_keras:
            raise RefusedError(
                f"The checkpoint '{source.path}' has weights but no architecture. Give the graph as the source and the "
                "checkpoint with --weights, or export its cells with `onnx-rnn weights --layout keras`."
            )
        needs_a_model = is_target_stated or self.data is not None or beyond_the_cpu(self.gate.providers)
        if self.path.suffix not in (".h5", ".hdf5") or needs_a_model or source.options != SourceOptions():
            raise RefusedError(
                f"'{source.path}' holds weights alone, so it can only become another .h5 file, with no --to, --data, "
                "--provider or options for reading a model. For a whole model, give its architecture, and this file "
                "with --weights."
            )
        return rewrite_weights(source.found, self.path, self.seed, self.gate)

    def _run_original(self, source: TensorFlowSource) -> Reference:
        self.announce("Running the original")
        if ids := next(iter(source.original.tokenizers), None):
            raise RefusedError(
                f"The model turns sentences into '{ids}' with ops that `rewrite` cannot carry over. Write a SavedModel "
                "that starts at the ids, with --inputs, or use `onnx-rnn convert`, which also writes a tokenizer."
            )
        reference = source.reference(self.data, self.seed)
        self.announce("Rewriting")
        return reference

    def _saved_model(self, source: TensorFlowSource) -> Report:
        reference, graph = self._run_original(source), standard_graph(source.original)
        write_saved_model(graph, self.path)
        runner = SavedModelRunner(self.path, graph, source.original, source.resources)
        names = replace(correspond(source.runner, runner, []), layers={name: name for name in reference.layers})
        return self._verify(source, reference, open_source(self.path, None, source.resources), runner, names)

    def _keras_file(self, source: KerasSource, generation: int) -> Report:
        if source.options.inputs or source.options.outputs or source.options.set:
            raise RefusedError(
                "A Keras file holds the whole model. Leave out --inputs, --outputs and --set, or use --to saved-model."
            )
        reference = self._run_original(source)
        written = write_keras_file(source, generation, self.path)
        names = correspond(source.runner, written.runner, pair_up(source.recurrences, written.recurrences))
        report = self._verify(source, reference, written, written.runner, names)
        refuse_other_masking(source.model, generation, report, reference)
        return report

    def _verify(
        self, source: TensorFlowSource, reference: Reference, written: Source, runner: Runner, names: Correspondence
    ) -> Report:
        self.announce("Verifying")
        if (len(names.inputs), len(names.outputs)) != (len(runner.specs), len(source.runner.outputs)):
            raise OnnxRnnError("The rewritten model has other inputs or outputs than the source.")
        # What the source asserts, the rewritten model still asserts.
        notes = Notes(note for note in source.notes if note.kind != "precondition")
        tolerances = self.gate.tolerances_for(reference, notes)
        unmoved_outputs(reference.probes, tolerances, notes)
        check = CrossCheck(source.runner, runner, written.as_onnx, names, tolerances, notes)
        results, rejected = check.run(reference.probes)
        results += [
            ProbeResult(probe.name, "unverified", [], explanation=f"the rewritten model does not run: {reason}")
            for probe, reason in rejected
        ]
        report = Report(reference.evidence, tolerances.general, results, notes, tolerances=tolerances.named)
        if report.passed and source.original.is_rewritten:
            report = _with_second_reading(report, source, self.gate.applied_to(reference))
        others = beyond_the_cpu(self.gate.providers)
        return _on_providers(report, check, reference, others) if report.passed and others else report


def _with_second_reading(report: Report, source: Source, reference: Reference) -> Report:
    """The report, with the results of the source's ONNX form on the same probes.

    Where the original cannot run unchanged, as with cuDNN, the code that makes it run also makes the written model. A
    mistake there is on both sides of their comparison. The ONNX form shares none of that code.
    """
    notes = Notes(report.notes)
    try:
        second = judge(source.as_onnx(), reference)
        ran, reason = [result for result in second.results if result.comparisons], second.failure
    except RefusedError as error:
        ran, reason = [], str(error)
    if not ran:
        notes.add(
            "warning",
            "The original cannot run unchanged, so the result was compared only with the same rewriting, which cannot "
            f"show a mistake in that. An independent check needs the source to run as ONNX: {reason}",
        )
    results = [replace(result, probe=f"{result.probe}, against the source as ONNX") for result in ran]
    return replace(report, results=[*report.results, *results], notes=notes)


def _on_providers(report: Report, check: CrossCheck, reference: Reference, providers: list[str]) -> Report:
    """The report, with the results of the written model on ONNX Runtime's providers, converted to ONNX."""
    further = check.judge_as_onnx(reference.probes, Gate(providers=providers))
    notes = Notes(dict.fromkeys([*report.notes, *further.notes]))
    notes.add("info", f"TensorFlow ran the result on the CPU. For {', '.join(providers)}, it was converted to ONNX.")
    results = [*report.results, *further.results]
    return replace(report, results=results, notes=notes, providers=further.providers, unmet=further.unmet)
