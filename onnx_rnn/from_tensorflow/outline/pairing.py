"""Find the architecture that lies beside a file of weights, or the weights that lie beside an architecture."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.malformed import refusing_malformed
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.options import SourceOptions
from onnx_rnn.core.refusals import MisfitError
from onnx_rnn.from_tensorflow.files.finding import Found, partners_of
from onnx_rnn.from_tensorflow.files.keras_config import Config, objects, top_layers
from onnx_rnn.from_tensorflow.files.locating import Located, locate
from onnx_rnn.from_tensorflow.keras.loading import load_model
from onnx_rnn.from_tensorflow.keras.model import KerasModel
from onnx_rnn.from_tensorflow.keras.naming import is_idle, unnumbered
from onnx_rnn.from_tensorflow.keras.weights_files import WeightsFile, open_weights
from onnx_rnn.from_tensorflow.original.sameness import Behaviour
from onnx_rnn.source.description import convert_line


def with_partner(found: Located, options: SourceOptions) -> Located | None:
    """The architecture with its `pair`, if a file beside `found` fits it by layer names and shapes.

    No code is run to find out. Raises RefusedError if several fit and may compute different things.
    """
    candidates = list(_named_alike(found))
    if found.config:  # a whole model's weights count only if no others do
        candidates = [one for one in candidates if one[1].content == "Keras weights"] or candidates
    fitting: list[tuple[Located, KerasModel | None]] = []
    for paired, _ in candidates:
        with suppress(MisfitError):
            fitting.append((paired, _loaded(paired, options)))
    if len(fitting) > 1 and not _all_agree([model for _, model in fitting]):
        raise _several(found, [paired.pair for paired, _ in fitting if paired.pair], options)
    return fitting[0][0] if fitting else None


def find_weights(architecture: Located, options: SourceOptions) -> Found:
    """The weights for a JSON file that was given without any."""
    if (paired := with_partner(architecture, options)) and paired.pair:
        return paired.pair
    raise RefusedError(
        f"'{architecture.path}' is an architecture without weights, and no file beside it holds weights that fit. "
        "Give their HDF5 file with --weights.",
        remedy={"weights": "WEIGHTS.h5"},
    )


def _named_alike(found: Located) -> Iterator[tuple[Located, Located]]:
    """Each pair whose layers have the same names, with its weights' file. An architecture comes up only once."""
    seen = set()
    for path in partners_of(found.path):
        with suppress(RefusedError), refusing_malformed("The file"):
            other = locate(path, found.scratch, Notes())
            architecture, weights = (found, other) if found.config else (other, found)
            if not architecture.config or weights.content not in ("Keras weights", "Keras HDF5"):
                continue
            key = (weights.path, json.dumps(architecture.config["config"], sort_keys=True))
            if key not in seen and (file := open_weights(weights)) and _has_the_layers(architecture.config, file):
                seen.add(key)
                pair = Found(found.path if found.config else path, weights.path, weights.path)
                yield replace(architecture, pair=pair, archives=found.archives), weights


def _has_the_layers(config: Config, weights: WeightsFile) -> bool:
    own = [entry for entry in top_layers(config) if entry["class_name"] not in ("InputLayer", "Merge")]
    stored = [name for name in weights.layers or () if not is_idle(name)]
    if not weights.names_its_layers:
        kinds = [unnumbered(entry["class_name"].lower()) for entry in own]
        return sorted(map(unnumbered, stored)) == sorted(kind for kind in kinds if not is_idle(kind))
    names = [entry["config"].get("name") for entry in own if not re.search("Dropout|Noise", entry["class_name"])]
    return {*stored} <= {settings.get("name") for _, settings in objects(config)} and {*names} <= set(
        weights.layers or ()
    )


def _loaded(paired: Located, options: SourceOptions) -> KerasModel | None:
    """None if it cannot be loaded for another reason than its weights, such as a need for code."""
    assert paired.config and paired.pair and paired.pair.weights
    without_code = SourceOptions(shape=options.shape, keras_version=options.keras_version)
    try:
        with refusing_malformed("The Keras model"):
            return load_model(
                copy.deepcopy(paired.config), paired.keras_version, paired.pair.weights, without_code, Notes()
            )
    except MisfitError:
        raise
    except RefusedError:
        return None


def _all_agree(models: list[KerasModel | None]) -> bool:
    first, *others = loaded = list(filter(None, models)) or [None]  # type: ignore[list-item]
    if first is None or len(loaded) < len(models):
        return False
    expected = Behaviour(first, first)
    return all(expected.equals(Behaviour(other, first)) for other in others)


def _several(found: Located, pairs: list[Found], options: SourceOptions) -> RefusedError:
    others = [Path(pair.named_after if found.config else pair.source).name for pair in pairs]
    example = convert_line(pairs[0].source, replace(options, weights=pairs[0].weights))
    return RefusedError(
        f"Several {'files of weights' if found.config else 'architectures'} beside '{found.path}' fit it, and they "
        f"differ: {', '.join(others)}. Choose one, as in `{example}`.",
        remedy={"weights": pairs[0].weights} if found.config else None,
    )
