"""Run the user's `--custom-objects` file so that `keras` and `tf.keras` mean the Keras that wrote the model.

The file gets an `__import__` of its own, so `sys.modules` and the caller's Keras stay as they are.
"""

from __future__ import annotations

import builtins
import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.options import PathLike
from onnx_rnn.from_tensorflow.keras.behaviour import old_classes
from onnx_rnn.from_tensorflow.keras.internals import (
    keras2_internal,
)
from onnx_rnn.from_tensorflow.keras.version import KerasVersion

# Modules that once held what is now in `layers`, `models` and `utils`.
_OLD_MODULES = """
    engine topology base_layer input_spec input_layer training network core recurrent wrappers merge convolutional
    normalization embeddings pooling advanced_activations cudnn_recurrent noise generic_utils conv_utils tf_utils
    np_utils
"""


class _Alias(ModuleType):
    """A module that looks in `overrides`, then in each real module in turn."""

    def __init__(self, real: Sequence[ModuleType], overrides: Mapping[str, Any]) -> None:
        super().__init__(real[0].__name__)
        self.__dict__.update(overrides)
        self.__all__ = [name for name in dir(real[0]) if not name.startswith("_")]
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


def _keras_alias(version: KerasVersion) -> ModuleType:
    """What `import keras` gives the user's file: the installed package, with the old module paths added."""
    keras = version.framework
    if version.generation == 3:
        return keras
    old_names: dict[str, Any] = {"Layer": _old_layer_class(keras)} if version.is_standalone else {}
    old_names |= old_classes(version)
    utilities = [keras2_internal(f"utils.{name}") for name in ("generic_utils", "conv_utils", "tf_utils")]
    anywhere = _Alias([keras.layers, keras.models, keras.utils, *utilities, keras], old_names)
    old_modules = dict.fromkeys(_OLD_MODULES.split(), anywhere)
    vars(anywhere).update(old_modules)
    backend = _Alias([keras.backend, keras2_internal("backend")], {"tf": tf})
    backend.tensorflow_backend = backend  # type: ignore[attr-defined]
    current = {"layers": anywhere, "backend": backend, "utils": _Alias([keras.utils], old_modules)}
    return _Alias([keras], {"engine": anywhere, "initializations": keras.initializers, **current})


class CodeLoader:
    """Runs the user's files, and gives a Lambda's bytecode the names that it is likely to use."""

    def __init__(self, version: KerasVersion) -> None:
        self._keras = _keras_alias(version)
        internals = _Alias([importlib.import_module("tensorflow.python")], {"keras": self._keras})
        self._tf = _Alias([tf, tf.compat.v1], {"keras": self._keras, "python": internals})
        self._registry = version.framework.utils.get_custom_objects()
        self._siblings: dict[str, ModuleType] = {}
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
        self._folder = path.parent
        try:
            names = vars(self._run(path))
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

    def _run(self, path: Path) -> ModuleType:
        module = self._siblings[path.stem] = ModuleType("onnx_rnn_custom_objects")
        vars(module).update(__file__=str(path), __builtins__=self._builtins())
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
        return module

    def _import(
        self, name: str, scope: Any = None, local: Any = None, names: Sequence[str] = (), level: int = 0
    ) -> Any:
        """The `__import__` of the user's files. It also finds the Python files that lie beside them."""
        first, *rest = name.split(".")
        if level == 0 and first in ("keras", "tensorflow"):
            found = root = self._keras if first == "keras" else self._tf
            try:
                for part in rest:
                    found = getattr(found, part)
                if all(wanted == "*" or hasattr(found, wanted) for wanted in names or ()):
                    return found if names else root
            except AttributeError:
                pass  # a submodule that nothing has imported yet
            if first == "keras" and isinstance(root, _Alias):
                raise ImportError(f"Keras 2 has no {', '.join(names or ()) or 'such module'} in '{name}'")
        elif self._folder and not rest and (sibling := self._folder / f"{first}.py").is_file():
            return self._siblings.get(first) or self._run(sibling)
        return builtins.__import__(name, scope, local, names, level)


def _is_own(value: object) -> bool:
    """False for Keras's classes. A file that imports one of those does not mean it as a custom object."""
    return not (isinstance(value, type) and value.__module__.startswith(("keras.", "tf_keras.", "onnx_rnn.")))
