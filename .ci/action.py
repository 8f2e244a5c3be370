"""Run the shell steps of action.yml as a runner would, with the inputs of the example workflow.

They install the gate alone, so this also shows that it works where TensorFlow is not installed.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import yaml

import onnx_rnn

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
from tests.helpers.faults import gate_scaled, plant  # noqa: E402

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
EXAMPLE = yaml.safe_load((ROOT / "docs/examples/gate.yml").read_text())["jobs"]["verify"]["steps"][1]["with"]
INSTALL, VERIFY = (step for step in ACTION["runs"]["steps"] if "run" in step)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def run(step: dict, folder: Path, changes: dict) -> int:
    inputs = {name: entry.get("default", "") for name, entry in ACTION["inputs"].items()}
    assert set(EXAMPLE) <= set(inputs)
    values = {f"inputs.{name}": value for name, value in (inputs | EXAMPLE | changes).items()}
    values["runner.temp"] = str(folder)
    # Through these, the steps would find what CI installed and not what they install.
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "NODE_PATH")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # as setup-python does
    for name, expression in step["env"].items():
        environment[name] = re.sub(r"\$\{\{ (.+?) }}", lambda match: as_text(values[match[1]]), expression)
    environment |= {"RUNNER_TEMP": str(folder), "GITHUB_ACTION_PATH": str(ROOT)}
    for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
        (folder / name).write_text("")
        environment[name] = str(folder / name)
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, cwd=folder, env=environment).returncode


with tempfile.TemporaryDirectory() as scratch:
    folder, source = Path(scratch), ROOT / "models/cudnn_lstm_classifier.h5"
    model = onnx_rnn.convert(source, folder / EXAMPLE["model"]).path
    assert run(INSTALL, folder, {}) == 0

    def check(status: int, summary: str, changes: dict) -> None:
        assert run(VERIFY, folder, changes) == status
        assert (folder / "GITHUB_OUTPUT").read_text() == f"exit-status={status}\n"
        assert summary in (folder / "GITHUB_STEP_SUMMARY").read_text()

    check(3, "only cpu-rewritten", {})  # no GPU recorded this reference
    on_cpu = {"require-gpu-reference": False}
    check(0, "Verified", on_cpu)
    assert len(list((folder / "onnx-rnn-reports").iterdir())) == 4
    faulty = folder / "-a $(faulty) one.onnx"
    gru = next(node.name for node in onnx.load(model).graph.node if node.op_type == "GRU")
    plant(gate_scaled, model, gru, faulty)
    check(1, "the layer 'summary'", on_cpu | {"model": faulty.name, "reference": "models/classifier.reference.npz"})
    shutil.copy(model.with_suffix(".reference.npz"), faulty.with_suffix(".reference.npz"))
    check(1, "1 of 2 models passed", on_cpu | {"model": f"{EXAMPLE['model']}\n{faulty.name}"})
    (folder / "pyproject.toml").write_text(f"[[tool.onnx-rnn.models]]\nmodel = '{EXAMPLE['model']}'\nmax_growth = 1")
    shutil.copytree(folder / "models", folder / "shipped")
    check(0, "| Size |", on_cpu | {"model": "", "previous": "shipped"})

    # One target comes from an extra, and the other from `onnx-rnn setup`.
    on_targets = on_cpu | {"target": "tract, web"}
    check(3, "tract", on_targets)  # not installed yet
    assert run(INSTALL, folder, on_targets) == 0
    check(0, "Verified", on_targets)
    report = json.loads((folder / "onnx-rnn-reports/report.json").read_text())["report"]
    assert {result["provider"] for result in report["results"]} >= {"tract", "web"}

    command = [folder / "onnx-rnn/bin/onnx-rnn", "convert", source]
    refused = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)
    assert (refused.returncode, "pip install tensorflow" in refused.stderr) == (2, True), refused.stderr
print("The action passes a good model and stops a faulty one, without TensorFlow.")
