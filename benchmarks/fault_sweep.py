"""Does the gate catch every planted fault, name its layer, and raise no false alarm?

    python benchmarks/fault_sweep.py FOLDER [WORD...]

FOLDER holds cases at any depth, as tests/cases does: each is a folder with a model and a case.json. With words, only
cases whose path contains one are run. Each case is converted under three seeds, and must pass under each. Then each
kind of fault is planted in each of its recurrent nodes in turn, and must give drift in a layer of that node. Further
faults go into every weight and activation outside those nodes and inside loops, and before each input. The file must
then not be verified.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from typer.testing import CliRunner

from onnx_rnn.cli.app import app
from onnx_rnn.gate.judgement.judge import judge
from onnx_rnn.gate.layers.reading import places
from onnx_rnn.gate.reference import load_reference, reference_path
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_file.runtimes.runtime import IsolatedRuntime

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.helpers.faults import FAULTS, plant
from tests.helpers.graph_faults import CUT, GRAPH_FAULTS, input_cut, plant_everywhere

SEEDS = (2, 1, 0)


def untouched(folder: Path, case: dict, model: Path):
    for seed in SEEDS:
        words = ["convert", case["source"], *case.get("args", []), "-o", str(model), "--seed", str(seed), "--json"]
        with contextlib.chdir(folder):
            result = CliRunner().invoke(app, words)
        if result.exit_code:
            outcome = "false alarm" if result.exit_code in (1, 3) else "not converted"
            yield outcome, f"seed {seed}: {json.loads(result.stdout)['error'] if result.stdout else result.output}"
        else:
            yield "untouched and passed", None


def in_nodes(model: Path, runtime: IsolatedRuntime):
    reference = load_reference(reference_path(model))
    layers: dict[str, list[str]] = {}
    for layer, (found, _) in places(OnnxFile(model)).items():
        if found.node.op_type in RECURRENT_OPS:
            layers.setdefault(found.node.name, []).append(layer)
    faulty = model.with_name("faulty.onnx")
    for node, names in layers.items():
        for fault in FAULTS:
            if plant(fault, model, node, faulty):
                report = judge(OnnxFile(faulty), reference, cpu=runtime)
                if report.status != "drift":
                    yield "missed", f"{fault.__name__} in {node}: {report.status}, {report.headline}"
                elif names[0] not in reference.probes[0].layers and f"'{names[0]}'" in report.failure:
                    yield "caught and listed as not compared", None
                elif report.layer not in names:
                    yield "caught but misnamed", f"{fault.__name__} in {node}: {report.failure[:200]}"
                else:
                    yield "caught and named", None


def elsewhere(model: Path, runtime: IsolatedRuntime):
    reference, faulty = load_reference(reference_path(model)), model.with_name("faulty.onnx")
    for fault in GRAPH_FAULTS:
        for place in plant_everywhere(fault, model, faulty):
            report = judge(OnnxFile(faulty), reference, cpu=runtime)
            if report.passed and fault is input_cut and is_shortened(reference):
                yield "cut beyond where the original stays finite", None
            elif report.passed:
                yield "missed elsewhere", f"{fault.__name__} in {place}: {report.headline}"
            else:
                yield f"caught elsewhere as {report.status}", None


def is_shortened(reference) -> bool:
    """Whether the longest probe had to end early, which the report then says."""
    longest = [probe for probe in reference.probes if probe.name == "very long"]
    return any(max(max(array.shape, default=0) for array in probe.inputs.values()) <= CUT for probe in longest)


def summary(counts: Counter) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*")
    arguments = parser.parse_args()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    counts, failed = Counter(), False
    for path in sorted(arguments.folder.resolve().rglob("case.json")):
        case = json.loads(path.read_text(encoding="utf-8"))
        if case["expect"] == "refuse" or not any(word in str(path) for word in arguments.words or [""]):
            continue
        counts["cases"] += 1
        with tempfile.TemporaryDirectory() as scratch, IsolatedRuntime() as runtime:
            model = Path(scratch, "model.onnx")
            outcomes = list(untouched(path.parent, case, model))
            outcomes += [*in_nodes(model, runtime), *elsewhere(model, runtime)] if model.exists() else []
        for outcome, problem in outcomes:
            counts[outcome] += 1
            if problem:
                failed = True
                print(f"{path.parent.name}: {outcome}: {problem}", flush=True)
        print(f"{path.parent.name}: so far, {summary(counts)}", file=sys.stderr, flush=True)
    print(summary(counts) or "No case was found.")
    return int(failed or not counts)


if __name__ == "__main__":
    sys.exit(main())
