"""The package has no import circle, and keeps TensorFlow in three folders.

Every import counts, including those inside functions and under `TYPE_CHECKING`. The order of the package's layers
is checked by `lint-imports`, whose contracts are in pyproject.toml.
"""

import graphlib

import grimp
import pytest

FRAMEWORKS = {"keras", "tensorflow", "tf2onnx", "tf_keras"}


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("onnx_rnn", include_external_packages=True, cache_dir=None)


def test_no_modules_import_each_other_in_a_circle(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail("An import circle: " + " imports ".join(reversed(error.args[1])), pytrace=False)


def test_only_the_readers_of_their_models_import_tensorflow_or_keras(graph):
    importers = {module for module in graph.modules if graph.find_modules_directly_imported_by(module) & FRAMEWORKS}
    folders = "from_tensorflow", "from_tflite.translation", "standalone"
    allowed = {module for folder in folders for module in graph.find_descendants(f"onnx_rnn.{folder}")}
    assert importers
    assert sorted(importers - allowed) == []
