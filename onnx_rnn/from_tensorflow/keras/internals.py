"""Names for Keras's objects, and access to its private modules.

Find out what a layer is from its class, never by testing for a private attribute. If Keras renames a class, that is
an error. If it renames an attribute, `hasattr` is just false, and a rule stops applying without anyone noticing.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

# Keras 3 and tf-keras share no classes, and neither has type information.
Layer: TypeAlias = Any
Model: TypeAlias = Any
Variable: TypeAlias = Any
Tensors: TypeAlias = Any
"""One tensor, or several in nested lists and dictionaries."""
LayerCall: TypeAlias = Callable[..., Tensors]


def internal(keras: ModuleType, name: str) -> ModuleType:
    """A private module of Keras 3 or tf-keras, such as "saving.saving_lib"."""
    return importlib.import_module(f"{keras.__name__}.src.{name}")


def keras2_internal(name: str) -> ModuleType:
    return importlib.import_module(f"tf_keras.src.{name}")
