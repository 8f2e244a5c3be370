"""Run converted models in OpenVINO, tract and onnxruntime-web, against their references, and print a table.

    python benchmarks/portability/run.py FOLDER --node-modules FOLDER

FOLDER holds M.onnx files, at any depth, each beside its reference. Install openvino and tract with pip, and
onnxruntime-web with npm. Only probes on which ONNX Runtime's outputs agree are used.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onnx_rnn.core.notes import Notes
from onnx_rnn.gate.judgement.drift import compare
from onnx_rnn.gate.judgement.matching import match_reference
from onnx_rnn.gate.reference import Probe, Reference, load_reference, reference_path
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS, attribute, optional
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime, Runtime, RuntimeFailure
from onnx_rnn.onnx_file.runtimes.table import RUNTIMES

HERE = Path(__file__).parent
WEB = "onnxruntime-web"
NAMES = ("openvino", "tract", WEB)
Case = tuple[OnnxFile, list[Probe], Reference]


def kind_of(file: OnnxFile) -> str:
    """The rarest thing in the model."""
    nodes = file.proto.graph.node
    layers = [node for node in nodes if node.op_type in RECURRENT_OPS]
    traits = {
        "A `Loop`, `Scan` or `If`": any(node.op_type in ("Loop", "Scan", "If") for node in nodes),
        "Peepholes": any(optional(node.input, 7) for node in layers),
        "Other activations, such as `HardSigmoid`": any(attribute(node, "activations") for node in layers),
        "Masks or lengths": any(optional(node.input, 4) for node in layers),
    }
    return next((name for name, applies in traits.items() if applies), "Plain LSTM, GRU and RNN")


def agrees(outputs: dict[str, np.ndarray], probe: Probe, reference: Reference) -> bool:
    return all(compare(n, "output", outputs[n], y, reference.tolerance).agrees for n, y in probe.outputs.items())


def is_calm(probe: Probe, reference: Reference) -> bool:
    """Where rounding alone moves the original beyond the tolerance, no runtime can be blamed."""
    return all(
        noise <= reference.tolerance.atol for noise in (*probe.layer_noise.values(), *probe.output_noise.values())
    )


def write_job(file: OnnxFile, probes: list[Probe], folder: Path) -> dict[str, object]:
    """Arrays go as raw bytes, which every language reads."""
    folder.mkdir()
    feeds = []
    for number, probe in enumerate(probes):
        feeds.append([])
        for index, value in enumerate(file.proto.graph.input):
            array, path = probe.inputs[value.name], folder / f"in{number}_{index}"
            array.tofile(path)
            feeds[-1].append({"name": value.name, "dtype": str(array.dtype), "shape": array.shape, "file": str(path)})
    outputs = [value.name for value in file.proto.graph.output]
    return {"model": str(file.path), "feeds": feeds, "outputs": outputs, "result": str(folder / "result.json")}


def run_jobs(command: list[str], jobs: list[dict], work: Path, environment: dict[str, str]) -> list[dict]:
    """A runner does the jobs in order. One that crashes or hangs it counts as an error, and the rest go on."""
    results = [Path(job["result"]) for job in jobs]
    for result in results:
        result.unlink(missing_ok=True)
    while waiting := [job for job, result in zip(jobs, results, strict=True) if not result.exists()]:
        (work / "jobs.json").write_text(json.dumps(waiting))
        try:
            done = subprocess.run([*command, work / "jobs.json"], env=environment, capture_output=True, timeout=900)
            problem = f"exit status {done.returncode}: {done.stderr.decode(errors='replace')[-300:]}"
        except subprocess.TimeoutExpired:
            problem = "no answer in time"
        if stuck := next((result for result in results if not result.exists()), None):
            stuck.write_text(json.dumps({"error": problem}))
    return [json.loads(result.read_text()) for result in results]


def on_the_web(cases: list[Case], node_modules: Path, work: Path) -> Iterator[tuple[list[dict], str | None]]:
    """For each case, the outputs of the probes that ran, and the error that stopped the rest."""
    jobs = [write_job(file, probes, work / str(number)) for number, (file, probes, _) in enumerate(cases)]
    environment = os.environ | {"NODE_PATH": str(node_modules.resolve())}
    for (file, _, _), result in zip(cases, run_jobs(["node", HERE / "web.cjs"], jobs, work, environment), strict=True):
        answers = [
            {
                n: np.array(y["data"], np.float64).reshape(y["shape"])
                for n, y in zip(file.output_names, answer, strict=True)
            }
            for answer in result.get("answers", ())
        ]
        yield answers, result.get("error")


def in_adapter(cases: list[Case], name: str) -> Iterator[tuple[list[dict], str | None]]:
    """The same for a runtime of the package's own table."""
    for file, probes, _ in cases:
        answers, error = [], None
        with IsolatedRuntime(kind=RUNTIMES[name]) as runtime:
            try:
                session = runtime.load(file)
                answers.extend(session.run(probe.inputs, list(probe.outputs)) for probe in probes)
            except RuntimeFailure as failure:
                error = str(failure)
        yield answers, error


def verdict(answers: list[dict], error: str | None, probes: list[Probe], reference: Reference) -> tuple[str, str]:
    for probe, outputs in zip(probes, answers, strict=False):
        if not agrees(outputs, probe, reference):
            found = (compare(n, "output", outputs[n], y, reference.tolerance) for n, y in probe.outputs.items())
            return "wrong", f"off by {max(one.max_error for one in found):.1e} on '{probe.name}'"
    return ("error", " ".join(error.split())[-200:]) if error else ("right", "")


def find_cases(folder: Path) -> Iterator[Case]:
    for path in sorted(folder.resolve().rglob("*.onnx")):
        if reference_path(path).exists() and not path.name.endswith(".unverified.onnx"):
            file = OnnxFile(path)
            reference, session = (
                match_reference(file, load_reference(reference_path(path)), Notes()),
                Runtime().load(file),
            )
            calm = (probe for probe in reference.probes if is_calm(probe, reference))
            if probes := [probe for probe in calm if agrees(session.run(probe.inputs), probe, reference)]:
                yield file, probes, reference


def main(arguments: argparse.Namespace, work: Path) -> int:
    cases, names = list(find_cases(arguments.folder)), arguments.runtimes.split(",")
    counts, unwarned = Counter[tuple[str, str, str]](), 0
    for name in names:
        runs = on_the_web(cases, arguments.node_modules, work) if name == WEB else in_adapter(cases, name)
        for (file, probes, reference), run in zip(cases, runs, strict=True):
            word, detail = verdict(*run, probes, reference)
            counts[kind_of(file), name, word] += 1
            is_silent = word == "wrong" and not (name in RUNTIMES and RUNTIMES[name].warnings(file.proto.graph))
            unwarned += is_silent
            if word != "right":
                print(f"{name}: {file.path}: {word}{', with no warning' * is_silent}: {detail}", flush=True)
    print(f"\n| Models: right / wrong / error | {' | '.join(names)} |\n| --- |{' ---: |' * len(names)}")
    for kind, _ in Counter(kind_of(file) for file, _, _ in cases).most_common():
        cells = (" / ".join(str(counts[kind, name, word]) for word in ("right", "wrong", "error")) for name in names)
        print(f"| {kind} | {' | '.join(cells)} |")
    print(f"\nWrong results of which `convert` gives no warning: {unwarned}")
    return int(unwarned > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--node-modules", type=Path, default=Path("node_modules"))
    parser.add_argument("--runtimes", default=",".join(NAMES))
    with tempfile.TemporaryDirectory() as scratch:
        raise SystemExit(main(parser.parse_args(), Path(scratch)))
