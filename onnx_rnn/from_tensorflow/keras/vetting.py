"""Check that a configuration names only Keras's own layers and what the user supplied, before Keras sees it."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import Any

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.refusals import NeedsCodeError
from onnx_rnn.from_tensorflow.files.keras_config import Config, dictionaries
from onnx_rnn.from_tensorflow.graph.allowed import ALLOWED_OPS
from onnx_rnn.from_tensorflow.keras.feature_columns import FEATURE_CLASSES, vet_features
from onnx_rnn.from_tensorflow.keras.third_party.known_layer import KnownLayer
from onnx_rnn.from_tensorflow.keras.version import KerasVersion

_UNNAMED = " For '<lambda>', write globals()['<lambda>'] = ... That one function then stands for each unnamed one."
_DATA = {
    "__tuple__",
    "__keras_tensor__",
    "__tensor__",
    "__numpy__",
    "__slice__",
    "__ellipsis__",
    "__bytes__",
    "TensorShape",
}
_STRUCTURE = {"Model", "Functional", "Sequential", "Policy", "DTypePolicy", "FloatDTypePolicy"}
_KERAS_2_ONLY = {"CuDNNLSTM", "CuDNNGRU", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "AddLoss", "AddMetric"}
# These open files, or unpickle.
_BARRED = {"TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
# People wrote their own LayerNormalization, Attention or gelu long before Keras had one. Today's built-in one would
# silently load instead, and compute something else. So a name counts as built in only in the versions that had it.
_STANDALONE_LAYERS = re.compile(
    r"(CuDNN|Simple)?(RNN|GRU|LSTM)(Cell)?|StackedRNNCells|Bidirectional|TimeDistributed|ConvLSTM2D(Cell)?"
    r"|(Separable|Depthwise)?Conv(olution)?\dD(Transpose)?|(Global)?(Average|Max)Pooling\dD"
    r"|(Cropping|LocallyConnected|SpatialDropout|UpSampling|ZeroPadding)\dD|(Alpha|Gaussian)?Dropout|GaussianNoise"
    r"|(Leaky|P|Thresholded)?ReLU|ELU|Softmax|Activation|ActivityRegularization|BatchNormalization|Dense|Embedding"
    r"|Add|Average|Concatenate|Dot|Maximum|Minimum|Multiply|Subtract"
    r"|Flatten|InputLayer|Lambda|Masking|Permute|RepeatVector|Reshape"
)
_ACTIVATIONS_SINCE = {
    "swish": (2, 3, 0),
    **dict.fromkeys(("gelu", "silu", "leaky_relu", "relu6", "log_softmax"), (2, 4, 0)),
    "mish": (2, 12, 0),
}
# A setting that the built-in layer always writes. A layer of that name without it must be a custom one.
_ALWAYS_WRITTEN = {
    **dict.fromkeys(("LayerNormalization", "Normalization", "UnitNormalization", "Softmax"), "axis"),
    **dict.fromkeys(("Attention", "AdditiveAttention"), "use_scale"),
    "MultiHeadAttention": "key_dim",
    "RMSNormalization": "axis",
}
_KERAS_MODULE = re.compile(r"(tf_)?keras(\.src)?(\.(layers|models|engine|ops|activations|initializers|regularizers|constraints|dtype_policies|mixed_precision)(\.\w+)*)?")  # fmt: skip # noqa: E501
_TENSORFLOW_NAMESPACES = ("math", "nn", "linalg", "signal", "__operators__")
_TENSORFLOW_FUNCTIONS = """
    broadcast_to cast clip_by_value concat convert_to_tensor einsum ensure_shape expand_dims fill gather gather_nd
    identity norm one_hot ones ones_like pad range rank reduce_sum reduce_mean reduce_max reduce_min repeat reshape
    reverse reverse_sequence roll sequence_mask shape size slice split squeeze stack stop_gradient strided_slice
    tensordot tile transpose unstack where zeros zeros_like boolean_mask argmax argmin dtypes.complex
"""


def vet(config: Config, version: KerasVersion, custom: Mapping[str, Any]) -> None:
    """Refuse a class or function that is neither part of this version of Keras nor in `custom`.

    Entries that are in `custom` are edited to name no module, so that Keras imports nothing for them.
    """
    missing = []
    for entry in dictionaries(config):
        if "class_name" not in entry:
            continue
        kind, settings = str(entry["class_name"]), entry.get("config")
        name = str(settings) if kind == "function" else kind
        supplied = next(
            (key for key in (entry.get("registered_name"), name, name.rpartition(">")[2]) if key in custom), None
        )
        if supplied and not (entry.get("module") and _is_built_in(entry, name, version)):
            _point_at_custom_object(entry, supplied)
            if isinstance(custom[supplied], type) and issubclass(custom[supplied], KnownLayer):
                missing += _foreign_activations(entry["config"], version, custom)
        elif name in _BARRED:
            raise RefusedError(
                f"The model has a {name} layer, which reads files and is not supported. "
                "Save the part of the model that follows it, and convert that."
            )
        elif not _is_built_in(entry, name, version):
            missing.append(".".join(filter(None, [str(entry.get("module") or "").replace("builtins", ""), name])))
        elif isinstance(settings, dict):
            _vet_operation(kind, settings)
            missing += vet_features(kind, settings, custom)
            missing += _foreign_activations(settings, version, custom)
    if missing:
        names = ", ".join(f"'{name}'" for name in dict.fromkeys(missing))
        raise NeedsCodeError.undefined(
            f"The model uses {names}: not part of Keras {version.text}. Define each under that name in a Python file, "
            "and give the file with --custom-objects." + _UNNAMED * ("'<lambda>'" in names)
        )


def _point_at_custom_object(entry: Config, name: str) -> None:
    is_function = entry["class_name"] == "function"
    entry["config" if is_function else "class_name"] = name
    if "module" in entry:
        entry.update(module="builtins" if is_function else None, registered_name=name)


def _is_built_in(entry: Config, name: str, version: KerasVersion) -> bool:
    keras, module = version.framework, entry.get("module")
    if module not in (None, "builtins") and not _KERAS_MODULE.fullmatch(str(module)):
        return False
    if name.startswith("_") and name not in _DATA:
        return False
    if "module" in entry and module is None and name not in _DATA | _STRUCTURE:
        return False  # it was defined in the script that saved the model
    if entry["class_name"] == "function":
        spaces = (
            [keras.activations] if module in (None, "builtins") else [keras.activations, getattr(keras, "ops", None)]
        )
        return name not in ("get", "serialize", "deserialize") and any(hasattr(space, name) for space in spaces)
    return _is_built_in_class(entry, name, version)


def _is_built_in_class(entry: Config, name: str, version: KerasVersion) -> bool:
    keras, module = version.framework, entry.get("module")
    if name in _DATA | _STRUCTURE or (version.generation < 3 and name in _KERAS_2_ONLY | FEATURE_CLASSES):
        return True
    if ".ops." in str(module):
        found = getattr(sys.modules.get(str(module)), name, None)
        return isinstance(found, type) and issubclass(found, keras.Operation)
    if isinstance(getattr(keras.layers, name, None), type):
        if version.is_standalone and not _STANDALONE_LAYERS.fullmatch(name):
            return False
        return name not in _ALWAYS_WRITTEN or _ALWAYS_WRITTEN[name] in entry["config"]
    spaces = [keras.initializers, keras.regularizers, keras.constraints]
    return any(isinstance(getattr(space, name, None), type) for space in spaces)


def _foreign_activations(settings: Config, version: KerasVersion, custom: Mapping[str, Any]) -> list[str]:
    """The activations of a layer that neither this version of Keras nor the user defines."""

    def is_known(name: str) -> bool:
        if name in _ACTIVATIONS_SINCE:
            return not version.is_standalone and version.numbers >= _ACTIVATIONS_SINCE[name]
        return hasattr(version.framework.activations, name) or hasattr(version.framework.layers, name)

    names = [settings.get(key) for key in ("activation", "recurrent_activation", "attention_activation")]
    return [name for name in names if isinstance(name, str) and name not in custom and not is_known(name)]


def _vet_operation(kind: str, settings: Config) -> None:
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        operation = str(settings.get("function"))
        space, _, function = operation.removeprefix("compat.v1.").rpartition(".")
        allowed = (
            space in _TENSORFLOW_NAMESPACES or operation.removeprefix("compat.v1.") in _TENSORFLOW_FUNCTIONS.split()
        )
        allowed &= not function.endswith("candidate_sampler")  # one of them reads a file
    elif kind == "TensorFlowOpLayer":
        operation = str(settings["node_def"].get("op") if isinstance(settings.get("node_def"), dict) else None)
        allowed = operation in ALLOWED_OPS | {"StopGradient"}
    else:
        return
    if not allowed:
        raise RefusedError(
            f"The layer '{settings.get('name')}' runs the TensorFlow operation '{operation}', which is not allowed in "
            "a model file. Load the model yourself, if you trust it, and pass it to onnx_rnn.convert()."
        )
