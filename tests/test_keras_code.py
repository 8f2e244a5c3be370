"""Custom objects and Lambda layers: the user's code loads, and the file's runs only with their leave."""

import sys

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_support import (
    CASES,
    assert_matches,
    both_generations,
    chain,
    converted,
    edit_architecture,
    run_onnx,
    saved,
)

from onnx_rnn import RefusedError

OBJECTS = """
import tensorflow as tf
from tensorflow import keras

class LayerNormalization(keras.layers.Layer):
    def build(self, shape):
        self.gamma = self.add_weight(name="gamma", shape=shape[-1:])
        self.beta = self.add_weight(name="beta", shape=shape[-1:])

    def call(self, x):
        return x * self.gamma + self.beta

def gelu(x):
    return x * tf.sigmoid(1.702 * x)
"""


def defined_under(package):
    names = {"__name__": "__main__"}
    exec(OBJECTS.replace("from tensorflow import keras", f"import {package.__name__} as keras"), names)
    return names


@pytest.fixture
def objects_file(tmp_path):
    (tmp_path / "objects.py").write_text(OBJECTS)
    return tmp_path / "objects.py"


@both_generations
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_custom_layer_is_never_taken_for_its_namesake_in_keras(package, suffix, objects_file, tmp_path):
    model = chain(package, package.layers.GRU(4), defined_under(package)["LayerNormalization"]())
    source, module = saved(model, tmp_path, suffix), sys.modules["keras"]
    with pytest.raises(RefusedError, match=r"'LayerNormalization'.*--custom-objects"):
        converted(source, tmp_path)
    assert_matches(converted(source, tmp_path, custom_objects=objects_file), model)
    assert sys.modules["keras"] is module
    assert "LayerNormalization" not in package.utils.get_custom_objects()


def test_an_activation_that_the_files_keras_lacked_is_a_custom_one(objects_file, tmp_path):
    model = chain(tf_keras, tf_keras.layers.GRU(4), tf_keras.layers.Dense(2, defined_under(tf_keras)["gelu"]))
    source = edit_architecture(saved(model, tmp_path), lambda layers: None, version="2.2.4")
    with pytest.raises(RefusedError, match=r"'gelu': not part of Keras 2\.2\.4"):
        converted(source, tmp_path)
    assert_matches(converted(source, tmp_path, custom_objects=objects_file), model)


def test_a_tuple_of_three_strings_is_not_bytecode(tmp_path):
    class Tagged(tf_keras.layers.Layer):
        def __init__(self, tags=("a", "b", "c"), **settings):
            super().__init__(**settings)

        def get_config(self):
            return super().get_config() | {"tags": ("a", "b", "c")}

    model = chain(tf_keras, tf_keras.layers.GRU(4), Tagged())
    assert_matches(converted(saved(model, tmp_path), tmp_path, custom_objects={"Tagged": Tagged}), model)


def test_a_broken_objects_file_is_named(tmp_path):
    (tmp_path / "objects.py").write_text("import no_such_module")
    with pytest.raises(RefusedError, match=r"objects\.py.*no_such_module"):
        converted(CASES / "keras" / "k22_cudnn_stack" / "model.h5", tmp_path, custom_objects=tmp_path / "objects.py")


@both_generations
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_lambda_bytecode_runs_only_with_allow_code(package, suffix, tmp_path):
    scale = package.layers.Lambda(lambda x, by: by * tf.tanh(x), output_shape=lambda shape: shape, arguments={"by": 3})
    model = chain(package, package.layers.GRU(4), scale)
    source = saved(model, tmp_path, suffix)
    with pytest.raises(RefusedError, match="--allow-code"):
        converted(source, tmp_path)
    assert_matches(converted(source, tmp_path, allow_code=True), model)


def test_another_pythons_lambda_is_supplied_under_the_layers_name(tmp_path):
    source = CASES / "keras" / "k22_lambda_python37" / "model.h5"
    with pytest.raises(RefusedError, match=r"Python 3\.7.*'lambda_1'"):
        converted(source, tmp_path, allow_code=True)
    (tmp_path / "objects.py").write_text(
        "import keras.backend as K\nlambda_1 = lambda x: 2 * K.identity(x[:, -1]) - x[:, 0]"
    )
    conversion = converted(source, tmp_path, custom_objects=tmp_path / "objects.py")
    with np.load(source.parent / "samples" / "0.npz") as sample:
        (y,) = run_onnx(conversion.path, sample["in/lstm_1_input"])
        np.testing.assert_allclose(y, sample["out/dense_1"], atol=1e-5)
