"""Change an object for the length of a block. The objects may be the caller's, so nothing is left behind."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

_ABSENT = object()


@contextmanager
def patched(target: Any, **attributes: Any) -> Iterator[None]:
    """Set attributes directly, so that Keras's tracking of assignments never sees them."""
    is_class = isinstance(target, type)
    put: Callable[[str, Any], None] = (lambda k, v: setattr(target, k, v)) if is_class else vars(target).__setitem__
    before = {name: vars(target).get(name, _ABSENT) for name in attributes}
    for name, value in attributes.items():
        put(name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is not _ABSENT:
                put(name, value)
            elif is_class:
                delattr(target, name)
            else:
                del vars(target)[name]


def wrapped_call(layer: Any, wrapper: Callable[..., Any]) -> AbstractContextManager[None]:
    """Send a layer's calls to `wrapper(call, inputs, **arguments)`, where `call` is what it had before."""
    inner = layer.call
    signature = inspect.signature(inner)

    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(signature.parameters, args, strict=False)) | kwargs
        return wrapper(inner, arguments.pop(next(iter(signature.parameters))), **arguments)

    call.__signature__ = signature  # type: ignore[attr-defined]  # Keras looks for `mask` and `training` in it
    return patched(layer, call=call)
