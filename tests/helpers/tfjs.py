"""The models that the real TensorFlow.js saved or ran, and tools to edit copies of them."""

import json
import shutil

import numpy as np

from tests.helpers.arrays import assert_all_close
from tests.helpers.onnx_files import open_session
from tests.helpers.paths import CASES

TFJS = CASES / "tfjs"


def assert_gives_recorded(path, case, name="runs.json"):
    """An ONNX file gives the outputs that a case recorded. Its further inputs are states, which each run hands on."""
    session, states = open_session(path), None
    for run in json.loads((TFJS / case / name).read_text()):
        inputs, count = session.get_inputs(), len(run["outputs"])
        given = [
            np.array(x, one.type[7:-1].replace("float", "float32"))
            for x, one in zip(run["inputs"], inputs, strict=False)
        ]
        states = states or [np.zeros((len(given[0]), one.shape[-1]), "float32") for one in inputs[len(given) :]]
        outputs = session.run(None, {one.name: x for one, x in zip(inputs, given + states, strict=True)})
        assert_all_close(outputs[:count], run["outputs"])
        states = outputs[count:]


def copy_of(case, folder, change=None):
    """Copy a case into `folder`, and let `change` edit its document in place. Returns its model.json."""
    path = shutil.copytree(TFJS / case, folder, ignore=shutil.ignore_patterns("*runs.json"), dirs_exist_ok=True)
    if change:
        change(document := json.loads((path / "model.json").read_text()))
        (path / "model.json").write_text(json.dumps(document))
    return path / "model.json"


def weight_entries(document):
    return [entry for group in document["weightsManifest"] for entry in group["weights"]]


def settings_of(document, kind):
    """Those of the first layer of a class, in a model that TensorFlow.js saved."""
    return next(one["config"] for one in document["modelTopology"]["config"]["layers"] if one["class_name"] == kind)
