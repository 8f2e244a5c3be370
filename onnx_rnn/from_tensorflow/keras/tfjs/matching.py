"""Give each layer its weights from a TensorFlow.js manifest, in which their order means nothing.

Every Keras names weights in its own way: "bi/forward_lstm/kernel", "forward_lstm/lstm_cell/kernel" and
"sequential/bi_1/forward_lstm/lstm_cell_4/kernel" can be the same one. The part before the last slash is its scope.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.from_tensorflow.keras.internals import Layer, Variable
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.keras.weights import mismatch


@dataclass(frozen=True, eq=False)
class _Owner:
    """A layer with variables of its own."""

    name: str
    names: frozenset[str]
    """All that it and the layers around it may be called."""
    variables: dict[str, Variable]

    def fits(self, arrays: dict[str, Array]) -> bool:
        return _shapes(self.variables) == _shapes(arrays)


def match_weights(source: KerasModel, weights: Sequence[tuple[str, Array]], notes: Notes) -> dict[int, Array]:
    """The array for each variable, by the variable's `id`. Refuses unless names and shapes leave one way only."""
    owners, scopes = list(_owners(source)), _by_scope(weights)
    rivals: dict[tuple[_Owner, ...], list[str]] = defaultdict(list)
    for scope, arrays in scopes.items():
        if not (fitting := tuple(owner for owner in _named(scope, owners, _stem) if owner.fits(arrays))):
            raise mismatch(f"no layer takes the weights of '{scope}', which are {_shapes(arrays)}")
        rivals[fitting].append(scope)
    chosen = {scope: one for fitting, names in rivals.items() for scope, one in _choose(names, fitting, owners).items()}
    uses = Counter(chosen.values())
    if odd := next((owner for owner in owners if uses[owner] != 1), None):
        raise mismatch(f"the file has {uses[odd]} sets of weights for '{odd.name}'")
    for scope, owner in chosen.items():
        if [owner] != _named(scope, owners, str):
            notes.add("assumption", f"The weights named '{scope}' are those of '{owner.name}', which alone they fit.")
    return {id(one): scopes[scope][label] for scope, owner in chosen.items() for label, one in owner.variables.items()}


def _choose(scopes: list[str], fitting: Sequence[_Owner], owners: list[_Owner]) -> dict[str, _Owner]:
    """Tell apart layers that have the same shapes, and names that differ only in their numbers."""
    if len(fitting) == 1:
        return dict.fromkeys(scopes, fitting[0])
    # A model that is built a second time in one TensorFlow graph gets a number after each scope's first name.
    for spelling in (scopes, [re.sub(r"^([^/]*)_\d+(?=/|$)", r"\1", scope) for scope in scopes]):
        named = [[owner for owner in _named(scope, owners, str) if owner in fitting] for scope in spelling]
        if all(len(found) == 1 for found in named) and len({found[0] for found in named}) == len(scopes):
            return {scope: found[0] for scope, found in zip(scopes, named, strict=True)}
    layers = " or ".join(f"'{owner.name}'" for owner in fitting[:4])
    raise _ambiguous(f"The weights named '{scopes[0]}' could be those of {layers}")


def _ambiguous(problem: str) -> RefusedError:
    return RefusedError(
        f'{problem}. Under "weightsManifest", name each weight after its layer, as in "dense_1/kernel", '
        "or give the Keras model that this one was converted from."
    )


def _named(scope: str, owners: list[_Owner], spelling: Callable[[str], str]) -> list[_Owner]:
    """The owners that no name in a scope contradicts. A name that no layer has, such as a cell's, tells nothing."""
    names = [set(map(spelling, owner.names)) for owner in owners]
    telling = set(map(spelling, scope.split("/"))) & set().union(*names)
    return [owner for owner, own in zip(owners, names, strict=True) if telling <= own]


def _stem(name: str) -> str:
    return re.sub(r"(_\d+)+$", "", name)


def _shapes(values: dict[str, Variable]) -> dict[str, tuple[int, ...]]:
    return {label: tuple(value.shape) for label, value in values.items()}


def _labelled(what: str, values: Collection[tuple[str, Variable]]) -> dict[str, Variable]:
    """By the last part of their names, without the numbers that only made those unique."""
    labels = [name.rpartition("/")[2].removesuffix(":0") for name, _ in values]
    for spelling in ([*map(_stem, labels)], labels):
        if len(set(spelling)) == len(values):
            return dict(zip(spelling, (value for _, value in values), strict=True))
    raise _ambiguous(f"Several weights of '{what}' are named '{Counter(labels).most_common(1)[0][0]}'")


def _by_scope(weights: Iterable[tuple[str, Array]]) -> dict[str, dict[str, Array]]:
    scopes = defaultdict(list)
    for name, array in weights:
        scopes[name.rpartition("/")[0]].append((name, array))
    return {scope: _labelled(scope or "the model", members) for scope, members in scopes.items()}


def _owners(source: KerasModel) -> Iterator[_Owner]:
    seen: set[int] = set()

    def visit(layer: Layer, names: frozenset[str]) -> Iterator[_Owner]:
        for child, aliases in _parts(source, layer):
            yield from visit(child, names | {child.name, *aliases})
        if own := [variable for variable in layer.weights if id(variable) not in seen]:
            seen.update(map(id, own))
            yield _Owner(layer.name, names, _labelled(layer.name, [(variable.name, variable) for variable in own]))

    return visit(source.model, frozenset([source.model.name]))


def _parts(source: KerasModel, layer: Layer) -> list[tuple[Layer, list[str]]]:
    """The layers inside a layer, each with its other names."""
    if cells := source.stacked_cells(layer):
        return [(cell, [f"RNNCell_{depth}", f"RNNCell{depth}"]) for depth, cell in enumerate(cells)]
    if isinstance(layer, source.keras.layers.Bidirectional):
        # TensorFlow.js puts the direction before the name that Keras 3 has already begun with "forward_".
        halves = [
            (side, half, re.sub(r"^(forward_|backward_)*", "", half.name)) for side, half in source.children(layer)
        ]
        return [(half, [f"{side}_{name}", f"{side}_forward_{name}"]) for side, half, name in halves]
    return [(child, []) for _, child in source.children(layer)]
