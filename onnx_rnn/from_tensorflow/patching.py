"""Replace attributes for the length of a `with` block, and then restore them. The objects may be the caller's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from onnx_rnn.core.errors import OnnxRnnError

Patch = AbstractContextManager[None]
_INHERITED = object()


@contextmanager
def patched(target: object, **attributes: object) -> Iterator[None]:
    """Replace attributes that `target` already has, whether its own or inherited.

    A patch that would have no effect is an error. The reference and the ONNX file share most patches, so they would
    both be wrong, and would agree.
    """
    for name in attributes:
        _check_patchable(target, name)
    # An instance's dictionary is written directly, so that Keras's tracking of assignments sees nothing.
    is_class = isinstance(target, type)
    put = partial(setattr, target) if is_class else vars(target).__setitem__
    remove = partial(delattr, target) if is_class else vars(target).__delitem__
    before = {name: vars(target).get(name, _INHERITED) for name in attributes}
    for name, value in attributes.items():
        put(name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is _INHERITED:
                remove(name)
            else:
                put(name, value)


def _check_patchable(target: object, name: str) -> None:
    is_property = inspect.isdatadescriptor(getattr(type(target), name, None))  # it would hide the instance's value
    if is_property or not hasattr(target, name):
        raise OnnxRnnError(
            f"onnx-rnn must replace '{name}' of {getattr(target, '__name__', type(target).__name__)}, but "
            f"{'it is a property' if is_property else 'there is no such attribute'}. A dependency may have changed. "
            "Please report this, with the output of `pip freeze`."
        )


def wrapped_call(layer: Any, wrapper: Callable[..., Any]) -> Patch:
    """Send a Keras layer's calls to `wrapper(call, inputs, **arguments)`, where `call` is its previous method."""
    inner = layer.call
    signature = inspect.signature(inner)

    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(signature.parameters, args, strict=False)) | kwargs
        return wrapper(inner, arguments.pop(next(iter(signature.parameters))), **arguments)

    call.__signature__ = signature  # type: ignore[attr-defined]  # Keras looks for `mask` and `training` in it
    return patched(layer, call=call)
