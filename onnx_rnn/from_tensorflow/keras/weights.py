"""Load an HDF5 file's weights into a model. Every stored array must be used, and every variable must get one."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.refusals import DamagedError, MisfitError
from onnx_rnn.from_tensorflow.files.aliases import make_alias
from onnx_rnn.from_tensorflow.files.hdf5 import name_list, text_attribute
from onnx_rnn.from_tensorflow.files.hdf5_layout import in_todays_layout
from onnx_rnn.from_tensorflow.files.keras_config import Config, objects
from onnx_rnn.from_tensorflow.keras.internals import (
    Layer,
    Variable,
    internal,
    keras2_internal,
)
from onnx_rnn.from_tensorflow.keras.model import KerasModel

_GATE_COUNTS = {"LSTM": 4, "GRU": 3}


@dataclass(frozen=True)
class StoredWeight:
    name: str
    value: Array


@dataclass(frozen=True)
class StoredWeights:
    """The contents of the HDF5 layout that every generation writes: a group of arrays for each top-level layer."""

    layers: dict[str, list[StoredWeight]]
    of_model: list[StoredWeight]
    is_keras1: bool
    stated_backend: str | None

    @property
    def backend(self) -> str:
        """A Keras 1 file names no backend, so it is guessed: only TensorFlow ends a variable's name in ":0"."""
        names = [weight.name for weights in self.layers.values() for weight in weights]
        return self.stated_backend or (
            "theano" if self.is_keras1 and not any(":0" in name for name in names) else "tensorflow"
        )


def read_weights(file: h5py.File) -> StoredWeights | None:
    """None for the newer layout of `.weights.h5`, which has no list of layers."""
    root = file.get("model_weights", file)
    if not any(key.startswith("layer_names") for key in root.attrs):
        return None

    def arrays(group: h5py.Group) -> list[StoredWeight]:
        return [StoredWeight(name, _read_array(group[name])) for name in name_list(group, "weight_names")]

    layers = {name: found for name in name_list(root, "layer_names") if (found := arrays(root[name]))}
    of_model = arrays(root["top_level_model_weights"]) if "top_level_model_weights" in root else []
    version = text_attribute(root, "keras_version") or text_attribute(file, "keras_version") or "1"
    backend = text_attribute(root, "backend") or text_attribute(file, "backend")
    return StoredWeights(layers, of_model, version.startswith("1"), backend)


def refuse_if_empty(file: h5py.File, path: Path, config: Config) -> None:
    """Refuse a file without a single array, if its architecture has a layer that needs some."""
    needs_weights = any(settings.keys() & {"units", "filters", "output_dim"} for _, settings in objects(config))
    arrays = file.visititems(lambda name, item: (isinstance(item, h5py.Dataset) and "optimizer" not in name) or None)
    if needs_weights and not arrays:
        raise MisfitError(
            f"'{path}' holds no weights, as when a model is saved before it is built or trained. "
            "Give a file that was saved after training."
        )


def _read_array(dataset: h5py.Dataset) -> Array:
    if (
        not hasattr(dataset, "dtype")
        or dataset.dtype.kind not in "fiub"
        or (dataset.size and not dataset.id.get_storage_size())
    ):
        raise DamagedError(f"The weight '{dataset.name}' holds no numbers. The file is damaged; copy it again.")
    return np.asarray(dataset[()])


def load_weights(
    source: KerasModel, path: Path, stored: StoredWeights | None, order: list[str] | None, notes: Notes
) -> None:
    """`order` lists the top-level layers in the file's order, if that may differ from the model's."""
    if stored is None:
        _load_new_layout(source, path)
    else:
        for name, variables, arrays in _Loader(source, stored, notes).groups(order):
            _assign(name, variables, arrays)
    settle(source)


def paired_arrays(source: KerasModel, stored: StoredWeights) -> Iterator[tuple[Variable, Array]]:
    """Each variable with its array, whose shape may differ from its own. Nothing is assigned."""
    for name, variables, arrays in _Loader(replace(source, stored={}), stored, Notes()).groups(None):
        if len(variables) != len(arrays):
            raise mismatch(f"'{name}' expects {len(variables)} arrays, and the file has {len(arrays)}")
        yield from zip(variables, arrays, strict=True)


def settle(source: KerasModel) -> None:
    """Finish a model whose variables have just been assigned."""
    layers = source.keras.layers
    # Keras 2 works out adapted boundaries from a stored summary of the data. Keras 3 stores the boundaries.
    adapted = (layers.Normalization, layers.Discretization) if source.version.generation < 3 else layers.Normalization
    for visit in source.walk():
        if isinstance(visit.layer, adapted):
            visit.layer.finalize_state()  # it computes with copies of its variables
    for variable in source.model.weights:
        if hasattr(variable, "numpy") and not np.isfinite(variable.numpy()).all():  # Keras 2 lists vocabularies too
            raise RefusedError(
                f"The weight '{getattr(variable, 'path', variable.name)}' holds NaN or infinity, as after training "
                "that diverged. Use an earlier checkpoint."
            )


def _load_new_layout(source: KerasModel, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = in_todays_layout(path, Path(folder, "renamed.weights.h5"))
        if not path.name.endswith(".weights.h5"):  # Keras recognises the format by the name
            path = make_alias(path, Path(folder, "model.weights.h5"))
        load = internal(source.keras, "saving.saving_lib").load_weights_only
        try:
            load(source.model, str(path.absolute()))
        except RefusedError:
            raise
        except Exception as error:
            raise mismatch(brief(error)) from error


def mismatch(detail: str) -> MisfitError:
    return MisfitError(f"The weights do not match the architecture: {detail}. Check that both are of the same model.")


def saved_variables(layer: Layer) -> list[Variable]:
    """In the order in which Keras saves them."""
    return [*layer.trainable_weights, *layer.non_trainable_weights]


class _Loader:
    """Loads the layout of `.h5` files, converting the weights of Keras 1, Theano and cuDNN on the way."""

    def __init__(self, source: KerasModel, stored: StoredWeights, notes: Notes) -> None:
        self.source, self.stored, self.notes = source, stored, notes
        self.layers = source.keras.layers

    def groups(self, order: list[str] | None) -> Iterator[tuple[str, list[Variable], list[Array]]]:
        """The name, the variables and the arrays of each innermost layer."""
        model, groups = self.source.model, self.stored.layers
        layers = [layer for layer in model.layers if saved_variables(layer)]
        if order:
            layers.sort(key=lambda layer: order.index(layer.name))
        if len(layers) != len(groups):
            raise mismatch(f"the file has weights for {len(groups)} layers, and the model expects {len(layers)}")
        # Keras goes by order, but today's Keras may order the layers differently from the one that wrote the file.
        names = [layer.name for layer in layers] if {layer.name for layer in layers} == set(groups) else list(groups)
        for layer, name in zip(layers, names, strict=True):
            for leaf, arrays in self.share_out(layer, groups[name]):
                yield leaf.name, saved_variables(leaf), self.adapt(leaf, arrays)
        in_layers = {id(variable) for layer in layers for variable in saved_variables(layer)}
        own = [variable for variable in saved_variables(model) if id(variable) not in in_layers]
        yield model.name, own, [weight.value for weight in self.stored.of_model]

    def leaves(self, layer: Layer) -> list[Layer]:
        """The innermost layers that own the variables of `layer`."""
        if isinstance(layer, (self.source.keras.Model, self.layers.Bidirectional, self.layers.TimeDistributed)):
            found = {id(leaf): leaf for _, child in self.source.children(layer) for leaf in self.leaves(child)}
            if {id(v) for leaf in found.values() for v in saved_variables(leaf)} == {
                id(v) for v in saved_variables(layer)
            }:
                return list(found.values())
        return [layer] if saved_variables(layer) else []

    def share_out(self, layer: Layer, weights: list[StoredWeight]) -> list[tuple[Layer, list[Array]]]:
        """Split a nested layer's arrays among the layers that own them."""
        leaves = self.leaves(layer)
        if len(leaves) == 1:
            return [(leaves[0], [weight.value for weight in weights])]
        if isinstance(layer, self.source.keras.Model) and (parts := _by_inner_layer(layer, weights)):
            return [share for inner, own in parts for share in self.share_out(inner, own)]
        owner = {id(variable): leaf for leaf in leaves for variable in saved_variables(leaf)}
        by_order: dict[int, list[Array]] = {id(leaf): [] for leaf in leaves}
        rest = [weight.value for weight in weights]
        for variable in saved_variables(layer):
            leaf = owner[id(variable)]
            count = self.arrays_per_variable(leaf, (by_order[id(leaf)] + rest)[:1])
            by_order[id(leaf)] += rest[:count]
            rest = rest[count:]
        if rest:
            raise mismatch(f"the file has {len(rest)} more arrays than '{layer.name}' expects")
        # The order depends on which layers were frozen, which old files do not record. The names do not.
        by_name = [[weight.value for weight in weights if leaf.name in weight.name.split("/")[:-1]] for leaf in leaves]
        if [len(arrays) for arrays in by_name] == [len(arrays) for arrays in by_order.values()]:
            return list(zip(leaves, by_name, strict=True))
        return list(zip(leaves, by_order.values(), strict=True))

    def kind(self, layer: Layer) -> str | None:
        name = type(layer).__name__.removeprefix("CuDNN")
        for kind in _GATE_COUNTS:
            if name == kind or isinstance(getattr(layer, "cell", None), getattr(self.layers, f"{kind}Cell")):
                return kind
        return None

    def arrays_per_variable(self, layer: Layer, first: list[Array]) -> int:
        """1, or the number of gates for a recurrent layer of Keras 1, which kept one array for each gate."""
        kind = self.kind(layer)
        return _GATE_COUNTS[kind] if kind and first and first[0].shape[-1:] == (_units(layer),) else 1

    def adapt(self, layer: Layer, arrays: list[Array]) -> list[Array]:
        """Convert from the layout in the file to the layer's own, with tf-keras's conversions."""
        arrays = [array.astype(np.float32) if array.dtype == np.float16 else array for array in arrays]
        if self.stored.is_keras1 and isinstance(layer, self.layers.PReLU) and layer.alpha.shape.rank == arrays[0].ndim:
            return [np.broadcast_to(arrays[0], layer.alpha.shape)]  # Keras 1 does not store which axes share a slope
        kind, is_convolution = self.kind(layer), "Conv" in type(layer).__name__
        try:
            if (
                self.stored.is_keras1
                and self.source.version.generation < 3
                and (is_convolution or (kind and len(arrays) > 3))
            ):
                if kind:
                    self.source.stored[id(layer)] = arrays
                arrays = _preprocess(layer, list(arrays), "1")
            elif kind and len(arrays) == 3 and arrays[2].shape != tuple(saved_variables(layer)[-1].shape):
                self.source.stored[id(layer)] = arrays
                arrays = self.across_cudnn(layer, kind, arrays)
        except (ValueError, IndexError, AssertionError) as error:
            raise mismatch(f"in '{layer.name}', {brief(error)}") from error
        return self.unflip(layer, arrays) if is_convolution else arrays

    def across_cudnn(self, layer: Layer, kind: str, arrays: list[Array]) -> list[Array]:
        """Convert standard weights for a cuDNN layer, or cuDNN's weights for a standard layer."""
        if self.source.is_cudnn(layer):
            return _preprocess(layer, arrays)
        cell, activations = layer.cell, self.source.keras.activations
        if arrays[2].shape != (2 * _GATE_COUNTS[kind] * cell.units,):
            return arrays  # not cuDNN's, so a plain mismatch
        if not getattr(cell, "reset_after", True):
            raise RefusedError(
                f"The weights of '{layer.name}' come from a CuDNNGRU, which no GRU with reset_after=False can "
                'compute. Set "reset_after": true in the architecture.'
            )
        if (cell.recurrent_activation, cell.activation) != (activations.sigmoid, activations.tanh):
            cell.recurrent_activation, cell.activation = activations.sigmoid, activations.tanh
            self.notes.add(
                "warning",
                f"'{layer.name}' was trained by cuDNN, so it gets cuDNN's sigmoid and tanh, and not the activations "
                "that the architecture names.",
            )
        self.notes.add("assumption", "Recurrent weights with a double-length bias are in cuDNN's layout.")
        return from_cudnn(kind, arrays)

    def unflip(self, layer: Layer, arrays: list[Array]) -> list[Array]:
        """Mirror the kernels of a convolution that Theano trained, since Theano applies them the other way round."""
        if not self.stored.stated_backend and self.stored.is_keras1:
            self.notes.add(
                "assumption", f"The file names no backend. Going by its weights' names, it was {self.stored.backend}."
            )
        if self.stored.backend != "theano" or not type(layer).__module__.startswith("tf_keras."):
            return arrays
        self.source.is_altered = True
        self.notes.add("assumption", "Convolution kernels are mirrored, as Theano applied them.")
        return [np.flip(array, tuple(range(array.ndim - 2))) if array.ndim > 2 else array for array in arrays]


def _by_inner_layer(model: Layer, weights: list[StoredWeight]) -> list[tuple[Layer, list[StoredWeight]]]:
    """Each layer of a nested model with the weights that bear its name. Nothing, unless that accounts for all."""
    layers = [layer for layer in model.layers if saved_variables(layer)]
    parts = [(layer, [one for one in weights if one.name.partition("/")[0] == layer.name]) for layer in layers]
    is_whole = sum(len(own) for _, own in parts) == len(weights)
    return parts if is_whole and all(len(own) == len(saved_variables(layer)) for layer, own in parts) else []


def _assign(name: str, variables: list[Variable], arrays: list[Array]) -> None:
    expected, found = [tuple(variable.shape) for variable in variables], [array.shape for array in arrays]
    if len(expected) != len(found) or not all(map(_fits, expected, found)):
        raise mismatch(f"'{name}' expects the shapes {expected}, and the file has {found}")
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array.astype(getattr(variable.dtype, "name", variable.dtype), copy=False))


def _fits(expected: tuple[int | None, ...], found: tuple[int, ...]) -> bool:
    """The summary that an adapted `Discretization` keeps has a free size."""
    return len(expected) == len(found) and all(a in (None, b) for a, b in zip(expected, found, strict=True))


def _units(layer: Layer) -> int:
    return int(getattr(layer, "units", None) or layer.cell.units)


def _preprocess(layer: Layer, arrays: list[Array], version: str = "2") -> list[Array]:
    hdf5_format = keras2_internal("saving.legacy.hdf5_format")
    return list(hdf5_format.preprocess_weights_for_loading(layer, arrays, version))


def from_cudnn(kind: str, arrays: list[Array]) -> list[Array]:
    """The weights of a standard layer that computes what a cuDNN one does."""
    stand_in = type(kind, (), {"reset_after": True})()  # tf-keras looks only at the class's name and this setting
    return _preprocess(stand_in, arrays)
