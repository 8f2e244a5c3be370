"""Every type that a public function returns can be imported from the package."""

import dataclasses
import inspect
import typing

import onnx_rnn


def classes_in(annotation, found):
    for argument in typing.get_args(annotation):
        classes_in(argument, found)
    if dataclasses.is_dataclass(annotation) and annotation not in found:
        found.add(annotation)
        for inner in typing.get_type_hints(annotation).values():
            classes_in(inner, found)
    return found


def test_every_returned_type_is_exported():
    public = [getattr(module, name) for module in (onnx_rnn, onnx_rnn.layouts) for name in module.__all__]
    returned = set()
    for function in filter(inspect.isfunction, public):
        classes_in(typing.get_type_hints(function)["return"], returned)
    assert {onnx_rnn.Conversion, onnx_rnn.Placement, onnx_rnn.Mistake} <= returned
    assert [kind.__name__ for kind in returned if kind not in public] == []
