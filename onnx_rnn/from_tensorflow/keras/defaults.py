"""Edit a configuration so that today's Keras reads it as the version that saved it did."""

from __future__ import annotations

from onnx_rnn.from_tensorflow.files.keras_config import Config, dictionaries, objects
from onnx_rnn.from_tensorflow.keras.version import KerasVersion

_TRAINING_ONLY = {"_initializer": "zeros", "_regularizer": None, "_constraint": None}


def normalize(config: Config, version: KerasVersion, custom_names: set[str]) -> None:
    """Drop what only training reads, and spell out the defaults that have changed since."""
    for entry in dictionaries(config):
        if "compile_config" in entry:
            entry["compile_config"] = None
        if entry.get("class_name") in ("CuDNNLSTM", "CuDNNGRU") and entry.get("module") == "keras.layers":
            entry["registered_name"] = entry["class_name"]  # tf-keras names a module that does not export them
    for name, settings in objects(config):
        if name in custom_names:
            continue
        for key in settings:
            for suffix, neutral in _TRAINING_ONLY.items():
                if key.endswith(suffix):
                    settings[key] = neutral
        if name in ("GRU", "GRUCell") and version.generation < 3:
            settings.setdefault("reset_after", False)
        if name == "MultiHeadAttention" and version.generation < 3:
            for key in ("query_shape", "key_shape", "value_shape"):  # TensorFlow 2.4 leaves them to the first call
                settings.setdefault(key, None)
