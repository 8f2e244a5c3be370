"""Rewrite each convertible case to a SavedModel, and run that with plain TensorFlow against the case's samples.

    python .ci/rewrite_cases.py FOLDER [WORD ...]

A case is a folder with a case.json and samples/*.npz. With words, only cases whose path contains one are taken.
The SavedModels are run by a second process, which never imports onnx_rnn.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3")


def is_rewritable(case: dict) -> bool:
    """`rewrite` takes all that `convert` does but ONNX files, which hold no TensorFlow model to write back."""
    return case["expect"] != "refuse" and not case["source"].endswith(".onnx")


def rewrite_all(root: Path, words: list[str]) -> int:
    from typer.testing import CliRunner

    from onnx_rnn.cli.app import app

    files = [path for path in sorted(root.rglob("case.json")) if not words or any(w in str(path) for w in words)]
    cases = {path.parent: json.loads(path.read_text()) for path in files}
    cases = {folder: case for folder, case in cases.items() if is_rewritable(case)}
    written = {}
    with tempfile.TemporaryDirectory() as scratch:
        for number, (folder, case) in enumerate(cases.items()):
            target = f"{scratch}/{number}"
            with contextlib.chdir(folder):
                result = CliRunner().invoke(app, ["rewrite", case["source"], "-o", target, *case.get("args", [])])
            if result.exit_code:
                print(f"FAIL {folder.name}: exit {result.exit_code}, {result.output.splitlines()[-1]}", flush=True)
            else:
                written[str(folder)] = target
        ran = subprocess.run(
            [sys.executable, __file__, "--run"], input=json.dumps(written), text=True, stdout=subprocess.PIPE
        )
    print(*(line for line in ran.stdout.splitlines() if not line.startswith("ok ")), sep="\n")
    passed = sum(line.startswith("ok ") for line in ran.stdout.splitlines())
    print(f"{passed} of {len(cases)} cases give their expected outputs as a SavedModel")
    return 0 if cases and passed == len(cases) else 1


def matched(wanted: list[str], found: list[str], in_order: list[str]) -> dict[str, str]:
    """Keras generates names, and they differ from one version to the next."""
    return {name: name for name in wanted} if set(wanted) <= set(found) else dict(zip(wanted, in_order, strict=False))


def run_case(folder: Path, saved: str) -> None:
    import tensorflow as tf
    from tensorflow.core.protobuf import saved_model_pb2

    case = json.loads((folder / "case.json").read_text())
    (meta,) = saved_model_pb2.SavedModel.FromString(Path(saved, "saved_model.pb").read_bytes()).meta_graphs
    if fused := {node.op for node in meta.graph_def.node if re.search("Cudnn|BlockLSTM|BlockCell|PyFunc", node.op)}:
        raise ValueError(f"it holds {sorted(fused)}")
    signature, position = meta.signature_def["serving_default"], {n.name: i for i, n in enumerate(meta.graph_def.node)}
    inputs, outputs = (
        matched(case[key], list(table), sorted(table, key=lambda name: position[table[name].name.partition(":")[0]]))
        for key, table in (("inputs", signature.inputs), ("outputs", signature.outputs))
    )
    model, samples = tf.saved_model.load(saved), sorted(folder.glob("samples/*.npz"))
    if not samples or len(outputs) < len(case["outputs"]):
        raise ValueError("it has no samples, or lacks an output")
    for path in samples:
        sample = np.load(path)
        feed = {theirs: sample[f"in/{ours}"] for ours, theirs in inputs.items()}
        batch = len(np.atleast_1d(next(iter(feed.values()))))
        for name, info in signature.inputs.items():
            if name not in feed:  # a state, which starts from zero
                feed[name] = np.zeros([batch if size.size < 0 else size.size for size in info.tensor_shape.dim])
        tensors = {name: tf.cast(array, tf.as_dtype(signature.inputs[name].dtype)) for name, array in feed.items()}
        results = model.signatures["serving_default"](**tensors)
        for ours, theirs in outputs.items():
            actual, expected = results[theirs].numpy(), sample[f"out/{ours}"].astype(np.float64)
            if actual.shape != expected.shape:
                raise ValueError(f"{path.name}: '{ours}' has the shape {actual.shape} for {expected.shape}")
            if not np.allclose(actual, expected, rtol=1e-4, atol=case.get("atol", 1e-5)):
                raise ValueError(f"{path.name}: '{ours}' is off by {np.abs(actual - expected).max():.2g}")


def run_all() -> int:
    for folder, saved in json.load(sys.stdin).items():
        try:
            run_case(Path(folder), saved)
            print(f"ok {Path(folder).name}", flush=True)
        except Exception as error:
            print(f"FAIL {Path(folder).name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
    return 0


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(run_all() if sys.argv[1] == "--run" else rewrite_all(Path(sys.argv[1]).resolve(), sys.argv[2:]))
