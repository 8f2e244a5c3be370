"""The lists of dependencies agree with each other."""

import tomllib

import pytest
from packaging.requirements import Requirement

from onnx_rnn.from_tensorflow.releases import TESTED_RELEASES, requirement
from tests.helpers.paths import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = {entry.name: entry for entry in map(Requirement, PROJECT["dependencies"])}


def listed(path):
    lines = [line for line in (ROOT / path).read_text().splitlines() if line and not line.startswith("#")]
    return {entry.name: entry for entry in map(Requirement, lines)}


def versions(requirements, operator):
    return {
        name: clause.version
        for name, entry in requirements.items()
        for clause in entry.specifier
        if clause.operator == operator
    }


def test_ci_tries_the_lower_bound_of_every_dependency():
    lowest = versions(listed(".ci/constraints-lowest.txt"), "==")
    tested = DECLARED | {entry.name: entry for entry in map(Requirement, PROJECT["optional-dependencies"]["tflite"])}
    assert lowest == versions(tested, ">=")
    assert set(lowest) == set(tested)


def test_the_gate_has_the_same_bounds():
    assert listed("requirements-gate.txt").items() <= DECLARED.items()


def test_the_run_time_check_has_the_same_bounds():
    for package in TESTED_RELEASES:
        assert Requirement(requirement(package)) == DECLARED[package]


def test_the_usual_versions_are_allowed():
    usual = versions(listed(".ci/constraints.txt"), "==")
    assert [name for name, entry in DECLARED.items() if usual[name] not in entry.specifier] == []


@pytest.mark.parametrize("flavour", ["converter", "gate"])
def test_an_image_has_every_dependency_in_its_usual_version(flavour):
    usual = versions(listed(".ci/constraints.txt"), "==")
    needed = listed("requirements-gate.txt") if flavour == "gate" else DECLARED
    pinned = versions(listed(f"docker/requirements/{flavour}.txt"), "==")
    assert {name: pinned.get(name) for name in needed} == {name: usual[name] for name in needed}


@pytest.mark.parametrize("flavour", ["converter-cuda", "gate-cuda"])
def test_a_cuda_image_is_built_from_the_cuda_set(flavour):
    image = listed(f"docker/requirements/{flavour}.txt")
    needed = listed("requirements-gate.txt") if flavour == "gate-cuda" else DECLARED
    assert image.items() <= listed("requirements-cuda.txt").items()
    assert set(needed) - set(image) == {"onnxruntime"}
    assert {"onnxruntime-gpu", "nvidia-cudnn-cu12"} <= set(image)


def test_the_cuda_set_has_one_onnx_runtime_and_one_cuda():
    """Two of either would install without a complaint, and overwrite each other's files."""
    pinned = versions(listed("requirements-cuda.txt"), "==")
    assert [name for name in pinned if name.startswith("onnxruntime")] == ["onnxruntime-gpu"]
    assert pinned["onnxruntime-gpu"] in DECLARED["onnxruntime"].specifier
    assert {name.rpartition("-")[2] for name in pinned if name.startswith("nvidia-")} == {"cu12"}
