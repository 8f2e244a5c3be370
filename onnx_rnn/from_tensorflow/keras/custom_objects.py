"""Run the user's `--custom-objects` file so that `keras` and `tf.keras` mean the Keras that wrote the model.

The file gets an `__import__` of its own, so `sys.modules` and the caller's Keras stay as they are.
"""

from __future__ import annotations

import builtins
import importlib
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.options import PathLike
from onnx_rnn.from_tensorflow.keras.behaviour import old_classes
from onnx_rnn.from_tensorflow.keras.internals import (
    keras2_internal,
)
from onnx_rnn.from_tensorflow.keras.neighbours import Neighbours
from onnx_rnn.from_tensorflow.keras.version import KerasVersion

# Modules that once held what is now in `layers`, `models` and `utils`.
_OLD_MODULES = """
    engine topology base_layer input_spec input_layer training network core recurrent wrappers merge convolutional
    normalization embeddings pooling advanced_activations cudnn_recurrent noise generic_utils conv_utils tf_utils
    np_utils convolutional_recurrent recurrent_v2 rnn local
"""


class _Alias(ModuleType):
    """A module that looks in `overrides`, then in each real module in turn."""

    def __init__(self, real: Sequence[ModuleType], overrides: Mapping[str, Any]) -> None:
        super().__init__(real[0].__name__)
        self.__dict__.update(overrides)
        inherited = real[0].__all__ if isinstance(real[0], _Alias) else dir(real[0])
        self.__all__: list[str] = [name for name in {*inherited, *overrides} if not name.startswith("_")]
        self._real = real

    def __getattr__(self, name: str) -> Any:
        for module in self._real:
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")


def _old_layer_class(keras: ModuleType) -> type:
    class Layer(keras.layers.Layer):  # type: ignore[misc,name-defined]
        """A base class that accepts the old ways of adding weights, for layers written for standalone Keras."""

        def add_weight(self, *args: Any, **kwargs: Any) -> Any:
            if args and not isinstance(args[0], str | None):  # Keras 1 took the shape first
                return super().add_weight(**dict(zip(("shape", "initializer", "name"), args, strict=False)), **kwargs)
            return super().add_weight(*args, **kwargs)

        def __setattr__(self, name: str, value: Any) -> None:
            if name in ("trainable_weights", "non_trainable_weights"):
                listed = {id(variable) for variable in value}
                others = [variable for variable in getattr(self, f"_{name}") if id(variable) not in listed]
                getattr(self, f"_{name}")[:] = [*value, *others]  # the file stores them in this order
            else:
                super().__setattr__(name, value)

    return Layer


def _keras_alias(version: KerasVersion, of_tensorflow_1: Collection[str] = ()) -> ModuleType:
    """What `import keras` gives the user's file: the installed package, with the old module paths added.

    The modules named in `of_tensorflow_1` hold the LSTM and GRU layers that kept the old defaults in TensorFlow 2.
    """
    keras = version.framework
    if version.generation == 3:
        tf_keras = importlib.import_module("keras._tf_keras.keras")
        return _Alias([keras, tf_keras], {"backend": tf_keras.backend, "preprocessing": tf_keras.preprocessing})
    old_names: dict[str, Any] = {"Layer": _old_layer_class(keras)} if version.is_standalone else {}
    old_names |= {"TimeDistributedDense": keras.layers.Dense} if version.generation == 1 else {}
    old_names |= old_classes(version)
    utilities = [keras2_internal(f"utils.{name}") for name in ("generic_utils", "conv_utils", "tf_utils")]
    anywhere = _Alias([keras.layers, keras.models, keras.utils, *utilities, keras], old_names)
    first = _Alias([anywhere, keras2_internal("layers")], _first_layers())
    old_modules = {name: first if name in of_tensorflow_1 else anywhere for name in _OLD_MODULES.split()}
    vars(anywhere).update(old_modules)
    anywhere.__all__.append("merge")
    backend = _Alias([keras.backend, keras2_internal("backend")], {"tf": tf})
    backend.tensorflow_backend = backend  # type: ignore[attr-defined]
    current = {"backend": backend, "utils": _Alias([keras.utils], old_modules)}
    current["layers"] = first if "layers" in of_tensorflow_1 else anywhere
    return _Alias([keras], {"engine": anywhere, "legacy": anywhere, "initializations": keras.initializers, **current})


def _first_layers() -> dict[str, type]:
    modules = {kind: keras2_internal(f"layers.rnn.{kind.lower()}_v1") for kind in ("LSTM", "GRU")}
    return {name: getattr(module, name) for kind, module in modules.items() for name in (kind, f"{kind}Cell")}


def _tensorflow_alias(version: KerasVersion, keras: ModuleType) -> ModuleType:
    private = {"keras": _keras_alias(version, ["layers", "recurrent"])}  # it is imported before TensorFlow 2 is on
    first = _Alias([tf.compat.v1], {"keras": _keras_alias(version, ["layers"])})
    overrides = {
        "keras": keras,
        "python": _Alias([importlib.import_module("tensorflow.python")], private),
        "contrib": _Alias([ModuleType("tensorflow.contrib")], {"keras": keras}),
    }
    alias = _Alias([tf, tf.compat.v1], overrides)
    alias.compat = _Alias([tf.compat], {"v1": first, "v2": alias})  # type: ignore[attr-defined]
    return alias


class CodeLoader:
    """Runs the user's files, and gives a Lambda's bytecode the names that it is likely to use."""

    def __init__(self, version: KerasVersion) -> None:
        self.version = version
        # From 2.5 on, `keras` was a copy of TensorFlow's private package.
        self._keras = _keras_alias(version, ["recurrent"] * (version.numbers >= (2, 5, 0)))
        self._tf = _tensorflow_alias(version, self._keras)
        self._registry = version.framework.utils.get_custom_objects()
        self._neighbours = Neighbours(_compiled, self._builtins())
        self._folder: Path | None = None

    def lambda_scope(self) -> dict[str, Any]:
        backend = self._keras.backend
        names = {"K": backend, "backend": backend, "keras": self._keras, "ops": getattr(self._keras, "ops", None)}
        return {"__builtins__": self._builtins(), "tf": self._tf, "tensorflow": self._tf, "np": np, **names}

    def load(self, given: PathLike | Mapping[str, Any] | None) -> dict[str, Any]:
        """The file's top-level names, and whatever it registered with Keras."""
        if given is None or isinstance(given, Mapping):
            return dict(self._registry) | dict(given or {})
        path, before = Path(given), dict(self._registry)
        self._folder = path.absolute().parent
        try:
            names = vars(self._neighbours.run(path))
            return dict(self._registry) | {k: v for k, v in names.items() if not k.startswith("__") and _is_own(v)}
        except Exception as error:
            raise RefusedError(
                f"The --custom-objects file '{path}' failed to load: {type(error).__name__}: {brief(error)}. "
                "It should hold only imports and definitions."
            ) from error
        finally:
            self._registry.clear()
            self._registry.update(before)

    def _builtins(self) -> dict[str, Any]:
        return vars(builtins) | {"__import__": self._import}

    def framework_module(self, name: str, names: Sequence[str]) -> ModuleType | None:
        """What importing a module of Keras or TensorFlow gives. None for another one, or one not imported yet."""
        first, *rest = name.replace("keras._tf_keras.keras", "keras").split(".")
        root = {"keras": self._keras, "tensorflow": self._tf, "tensorflow_core": self._tf}.get(first)
        if first == "tf_keras" and self._keras.__name__ == first:
            root = self._keras
        try:
            found = reduce(getattr, rest, root)
        except AttributeError:
            return None
        return found if names else root

    def _import(
        self, name: str, scope: Any = None, local: Any = None, names: Sequence[str] | None = (), level: int = 0
    ) -> Any:
        """The `__import__` of the user's files. It also finds the Python files and packages that lie beside them."""
        names, first = names or (), name.partition(".")[0]
        if level == 0 and first in ("keras", "tensorflow"):
            found = self.framework_module(name, names)
            if found and all(wanted == "*" or hasattr(found, wanted) for wanted in names):
                return found
            if first == "keras" and self._keras.__name__ != "keras":
                raise ImportError(f"Keras 2 has no {', '.join(names) or 'such module'} in '{name}'")
        elif self._folder:
            root = Path(scope["__file__"]).parent if level else self._folder
            if found := self._neighbours.find(name, names, level, [root]):
                return found
        return builtins.__import__(name, scope, local, names, level)


def _compiled(path: Path) -> CodeType:
    return compile(path.read_bytes(), str(path), "exec", dont_inherit=True)


def _is_own(value: object) -> bool:
    """False for Keras's classes. A file that imports one of those does not mean it as a custom object."""
    return not (isinstance(value, type) and value.__module__.startswith(("keras.", "tf_keras.", "onnx_rnn.")))
