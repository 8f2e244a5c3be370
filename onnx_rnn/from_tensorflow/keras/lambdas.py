"""Replace the Python bytecode in a configuration, such as that of a Lambda layer, with functions.

A function from --custom-objects comes first. With --allow-code, bytecode for this Python is run. Any other bytecode
is evaluated as data, if it stays within the allowed set.
"""

from __future__ import annotations

import keyword
import marshal
import re
import struct
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import tensorflow as tf

from onnx_rnn.core.errors import brief
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.refusals import DamagedError, NeedsCodeError
from onnx_rnn.from_tensorflow.bytecode.errors import BytecodeError, NotAllowedError
from onnx_rnn.from_tensorflow.bytecode.reading import Function
from onnx_rnn.from_tensorflow.files.keras_config import Config, objects
from onnx_rnn.from_tensorflow.keras.evaluated import Evaluated, EvaluatedLayer
from onnx_rnn.from_tensorflow.keras.internals import Layer
from onnx_rnn.from_tensorflow.keras.lambda_library import Library
from onnx_rnn.from_tensorflow.keras.lambda_scope import ChangedBySavingError, LambdaScope, UnknownGlobalsError
from onnx_rnn.from_tensorflow.keras.stored_functions import (
    StoredFunction,
    is_marked_as_code,
    stored_function,
    stored_value,
)
from onnx_rnn.from_tensorflow.keras.version import KerasVersion
from onnx_rnn.from_tensorflow.patching import patched


def resolve_lambdas(
    config: Config, custom: dict[str, Any], version: KerasVersion, notes: Notes, real_scope: dict[str, Any] | None
) -> None:
    """Add each function to `custom` under a new name, and leave only that name in the configuration.

    `real_scope` holds the global names for bytecode that is run, and is None without --allow-code.
    All functions that cannot be had are refused together, at the end.
    """
    resolver, refusals = _Resolver(dict(custom), version, notes, real_scope), []
    for kind, settings in objects(config):
        for key in list(settings):
            try:
                function = resolver.function_for(kind, settings, key)
            except NeedsCodeError as refusal:
                function = _never_called
                refusals.append(refusal)
            if function:
                name = f"onnx_rnn_function_{len(custom)}"
                custom[name] = function if isinstance(function, Evaluated) else _disguised(function)
                _refer_to(name, settings, key, is_spelled_out=version.generation == 3 and kind != "Lambda")
        if kind == "Lambda":
            _drop_unneeded_code(settings)
    _disguise_namesakes(config, custom)
    if refusals:
        remedy = next((one.remedy for one in refusals if "custom_objects" in one.remedy), refusals[0].remedy)
        raise NeedsCodeError(" ".join(dict.fromkeys(map(str, refusals))), remedy=remedy)
    resolver.note_assumptions()


@contextmanager
def finding_mask_functions(version: KerasVersion, custom: Mapping[str, Any]) -> Iterator[None]:
    """Keras 3 saves the `mask` function of a Lambda layer, but does not look it up when it loads."""
    layer_class = version.framework.layers.Lambda
    initialize = layer_class.__init__

    def with_mask(
        layer: Layer, function: Any, output_shape: Any = None, mask: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        initialize(layer, function, output_shape, custom[mask] if isinstance(mask, str) else mask, *args, **kwargs)

    with patched(layer_class, __init__=with_mask):
        yield


def _refer_to(name: str, settings: Config, key: str, is_spelled_out: bool) -> None:
    """Keras 3 looks for an activation that is a plain name only among its own."""
    spelled_out = {"class_name": "function", "config": name, "module": "builtins", "registered_name": name}
    settings[key] = spelled_out if is_spelled_out else name
    if f"{key}_type" in settings:
        settings[f"{key}_type"] = "function"


def _never_called(*arguments: object) -> None:
    raise AssertionError("a model with a refused function is not built")


def _drop_unneeded_code(settings: Config) -> None:
    """Remove the modules that a Lambda layer would import, and the function for its shape, which tracing finds too."""
    for key in ("module", "output_shape_module", "mask_module"):
        settings.pop(key, None)
    shape = settings.get("output_shape")
    is_named = isinstance(shape, dict) and shape.get("class_name") == "function"
    if is_named or stored_function(shape) or settings.get("output_shape_type", "raw") != "raw":
        settings["output_shape"] = None
        if "output_shape_type" in settings:
            settings["output_shape_type"] = "raw"


def _disguise_namesakes(config: Config, custom: dict[str, Any]) -> None:
    for _, settings in objects(config):
        for word in (str(settings.get(key)) for key in ("name", "merge_mode", "padding")):
            if isinstance(custom.get(word), types.FunctionType):
                custom[word] = _disguised(custom[word])


def _disguised(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that Keras does not see a plain function.

    Keras replaces any setting that equals the name of a plain function with that function, even a layer's own name.
    """
    return update_wrapper(partial(function), function)


@dataclass
class _Setting:
    """A setting of a layer that holds a function."""

    settings: Config
    key: str
    stored: StoredFunction | None

    @property
    def layer(self) -> str:
        return str(self.settings.get("name"))

    @property
    def own_name(self) -> str:
        """The name under which the user can supply the function."""
        return self.layer if self.key == "function" else f"{self.layer}_{self.key}"

    @property
    def can_be_run(self) -> bool:
        readings = self.stored and self.stored.readings
        return bool(readings and sys.version_info[:2] in readings.by_python and not readings.is_repaired)

    def refusal(self, error: Exception) -> NeedsCodeError:
        name, subject = self.own_name, f"The Lambda function of '{self.layer}'"
        is_plain = name.isidentifier() and not keyword.iskeyword(name)  # Keras's first default name is "lambda"
        definition = f"'{name}'" if is_plain else f"globals()[{name!r}]"
        supply = f"define the function as {definition} in a Python file and give that with --custom-objects."
        if isinstance(error, UnknownGlobalsError) and name in error.names:  # a copy would replace the whole function
            return NeedsCodeError.undefined(
                f"{subject} {error}. That is the layer's name too, so a copy will not do: {supply}"
            )
        if isinstance(error, UnknownGlobalsError):
            return NeedsCodeError.undefined(
                f"{subject} {error}, and the file holds no value for that. Copy the definition or import of "
                f"{', '.join(error.names)} into a Python file, and give that with --custom-objects."
            )
        if isinstance(error, ChangedBySavingError):
            return NeedsCodeError.undefined(
                f"{subject} {error}. Keep its parameters, write the original value into its body, and {supply}"
            )
        if not isinstance(error, BytecodeError):
            failure = f"{type(error).__name__}: {brief(error).rstrip('.')}"
            run = "add --allow-code, if you trust the file, or " * self.can_be_run
            return NeedsCodeError.undefined(f"{subject} fails ({failure}). Check any --shape, or {run}{supply}")
        problem = f"{subject} {error}{', so it is not evaluated' * isinstance(error, NotAllowedError)}."
        if self.can_be_run:
            return NeedsCodeError(
                f"{problem} If you trust the file, add --allow-code. Otherwise {supply}", remedy={"allow_code": True}
            )
        return NeedsCodeError.undefined(f"{problem} This Python cannot run it, even with --allow-code, so {supply}")


class _Resolver:
    def __init__(
        self, supplied: dict[str, Any], version: KerasVersion, notes: Notes, real_scope: dict[str, Any] | None
    ) -> None:
        self._supplied, self._version, self._notes, self._real_scope = supplied, version, notes, real_scope
        self._scope = LambdaScope(Library(version, notes), supplied)
        self._assumed: dict[str, str] = {}
        self._readers = defaultdict[tuple[str, str], list[str]](list)
        """The layers that have the same code, and read the same numbers from outside it."""

    def function_for(self, kind: str, settings: Config, key: str) -> Callable[..., Any] | None:
        """The function that one setting of a layer stands for, or None if the setting is not code."""
        value, is_function = settings[key], kind == "Lambda" and key in ("function", "mask")
        if not (is_function or (kind != "Lambda" and is_marked_as_code(value))):
            return None
        setting = _Setting(settings, key, stored_function(value, settings.get(f"{key}_type")))
        if function := self._replacement(setting):
            return function
        if setting.stored is None:
            return self._named(setting, value)
        self._watch_for_a_loop(setting, setting.stored)
        if self._real_scope is not None and setting.can_be_run:
            return _real_function(setting, setting.stored, self._real_scope | self._supplied)
        try:
            return self._evaluated(setting, setting.stored, is_layers=kind == "Lambda" and key == "function")
        except BytecodeError as error:
            raise setting.refusal(error) from None

    def _replacement(self, setting: _Setting) -> Callable[..., Any] | None:
        """The function that the user has written again under the layer's name."""
        name = setting.own_name
        function: Callable[..., Any] | None = self._supplied.get(name)
        if not callable(function) or (setting.stored and _is_only_imported(function, name)):
            return None
        if setting.stored and name in setting.stored.global_names():
            self._notes.add(
                "warning",
                f"Your '{name}' replaces the whole Lambda function of '{setting.layer}', which itself calls a helper "
                "of that name. If yours is only that helper, make it do all that the Lambda function did.",
            )
        return function

    def _watch_for_a_loop(self, setting: _Setting, stored: StoredFunction) -> None:
        """Record the whole numbers that the function reads from outside, since one may have been a loop's counter.

        A graph got the counter's value as each layer was called, but the file has only the value at saving.
        """
        supplied = {name: self._supplied.get(name) for name in sorted(stored.global_names())}
        outer = stored.free_variables() | supplied
        numbers = ", ".join(f"`{name}` is {value}" for name, value in outer.items() if type(value) is int)
        if numbers and self._version.predates_tensorflow_2_2:
            self._readers[stored.operations(), numbers].append(setting.layer)

    def _named(self, setting: _Setting, value: Any) -> Callable[..., Any] | None:
        """A function of which the file holds only the name."""
        if isinstance(value, dict) and value.get("class_name") == "function":
            module, name = str(value.get("module")), str(value.get("config"))
            if not module.startswith("tensorflow.") and "legacy" not in module:
                return None  # `vet` finds it among Keras's functions and the user's
            found = self._scope.library_function(module, name)
            return found and self._for_layer(setting, found, ())
        if not isinstance(value, str):
            return None
        named: Callable[..., Any] | None = self._supplied.get(value)
        if not callable(named):
            raise NeedsCodeError.undefined(
                f"The Lambda layer '{setting.layer}' calls a function named '{value}', which is not in the file. "
                "Define it in a Python file, and give that with --custom-objects."
            )
        return named

    def _evaluated(self, setting: _Setting, stored: StoredFunction, is_layers: bool) -> Evaluated:
        if is_layers and (found := self._library_function(setting, stored)):
            return self._for_layer(setting, found, ())
        function = stored.readings.agreed()
        self._assumed |= self._scope.check(function)
        if _may_have_lost_a_backslash(function):
            self._notes.add(
                "assumption",
                f"The numbers in the Lambda function of '{setting.layer}' are as stored. On Windows, Keras stores "
                "the byte 92 as 47, so compare them with the script.",
            )
        if is_layers:
            return self._for_layer(setting, stored, function.parameters[: function.code.positional])
        return Evaluated(stored, self._scope, setting.refusal)

    def _library_function(self, setting: _Setting, stored: StoredFunction) -> Any:
        """For `Lambda(K.abs)`, Keras 2 stores the library's own bytecode, or that of a wrapper around it."""
        filename = next((one.code.filename for one in stored.readings.by_python.values()), "")
        part = re.search(r"[/\\]keras[/\\](activations|backend)([/\\]\w+_backend)?\.py$", filename)
        module = f"keras.{part[1]}" if part else str(setting.settings.get("module"))  # standalone Keras names none
        is_wrapper = stored.name() in ("wrapper", "new_func")
        names = [item for item in stored.closure if isinstance(item, str)] if is_wrapper else [stored.name()]
        return next(filter(None, (self._scope.library_function(module, name) for name in names)), None)

    def _for_layer(
        self, setting: _Setting, function: StoredFunction | Callable[..., Any], parameters: tuple[str, ...]
    ) -> EvaluatedLayer:
        settings = setting.settings
        passed = ("mask",) if self._version.is_standalone else ("mask", "training")
        arguments, settings["arguments"] = dict(stored_value(settings.get("arguments")) or {}), {}
        wanted = tuple(name for name in passed if name in parameters[1:])
        reads_shape = self._version.is_standalone or self._version.generation == 3  # tf.keras traced it instead
        shape = self._declared_shape(setting) if reads_shape else None
        return EvaluatedLayer(function, self._scope, setting.refusal, "<lambda>", arguments, wanted, shape)

    def _declared_shape(self, setting: _Setting) -> Callable[[Any], Any] | None:
        declared = setting.settings.get("output_shape")
        if stored := stored_function(declared, setting.settings.get("output_shape_type")):
            return Evaluated(stored, self._scope, setting.refusal)
        sizes = stored_value(declared)
        return (lambda _: (None, *sizes)) if isinstance(sizes, list | tuple) else None

    def note_assumptions(self) -> None:
        if self._assumed:
            meanings = ", ".join(f"`{name}` is {meaning}" for name, meaning in sorted(self._assumed.items()))
            self._notes.add("assumption", f"In Lambda layers, {meanings}. The file does not store what was imported.")
        for (_, numbers), layers in self._readers.items():
            if len(names := list(dict.fromkeys(layers))) > 1:
                self._notes.add(
                    "warning",
                    f"{len(names)} Lambda layers, from '{names[0]}' to '{names[-1]}', have the same code, and in all "
                    f"of them {numbers}. If that changed in a loop, the file has lost each layer's own value and the "
                    "result is wrong. Then define a function under each layer's name, and give --custom-objects.",
                )


def _is_only_imported(function: Callable[..., Any], name: str) -> bool:
    """Such as Keras's `softmax` or `average`, which a layer's name matches by chance."""
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return package in ("keras", "tf_keras", "tensorflow", "numpy") and getattr(function, "__name__", "") == name


def _may_have_lost_a_backslash(function: Function) -> bool:
    """Whether tf.keras on Windows, which turns each backslash into a slash, can have changed a number noticeably."""
    numbers = tf.nest.flatten(
        [function.constants, [step.detail for step in function.steps if step.action == "constant"]]
    )
    leading = [struct.pack(">d", n)[:4] if isinstance(n, float) else b"" for n in numbers]
    leading += [(n % 2**32).to_bytes(4) for n in numbers if isinstance(n, int)]
    return bool(re.match("[A-Za-z]:/", function.code.filename)) and b"/" in b"".join(leading)


def _real_function(setting: _Setting, stored: StoredFunction, scope: dict[str, Any]) -> Callable[..., Any]:
    try:
        cells = tuple(types.CellType(item) for item in stored.closure) or None
        return types.FunctionType(marshal.loads(stored.dump), scope, None, stored.defaults or None, cells)
    except (EOFError, ValueError, TypeError) as error:
        raise DamagedError(
            f"The Lambda function of '{setting.layer}' is damaged ({brief(error)}). Save the model again."
        ) from error
