"""Write a split model's encoder and step beside the whole model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnx_rnn.core import files
from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.version import __version__
from onnx_rnn.edge.decoder import KEY, part_paths
from onnx_rnn.edge.decoding.parts import Entry
from onnx_rnn.edge.decoding.splitting import Split
from onnx_rnn.gate.judgement.matching import match_reference
from onnx_rnn.gate.reference import Reference
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_graph.forms.adapting import adapt
from onnx_rnn.onnx_graph.saving import save_model
from onnx_rnn.onnx_graph.steps.tuning import tune_graph

_SLACK = 1e-2
"""How far from 1 probabilities may add up. Those in half precision need this much."""


def write_parts(
    split: Split, whole: OnnxFile, final: Path, probabilities: bool, targets: Sequence[str], failed: Sequence[str]
) -> None:
    """`whole` will later be renamed to `final`. For the targets that have `failed`, every layer becomes a Scan."""
    facts = {name: value for name, value in vars(split).items() if name in Entry.model_fields}
    entry = Entry(model_sha256=files.digest([whole.path]), probabilities=probabilities, **facts)
    for graph, path, named in zip((split.encoder, split.step), part_paths(whole.path), part_paths(final), strict=True):
        model = ir.Model(
            graph.clone(), ir_version=whole.proto.ir_version, producer_name="onnx-rnn", producer_version=__version__
        )
        model.metadata_props[KEY] = entry.model_dump_json()
        tune_graph(model.graph, targets)
        adapt(model, targets, Notes(), failed)  # the whole model's notes say what changes, and why
        save_model(model, path, named.name)


def gives_probabilities(split: Split, whole: OnnxFile, reference: Reference, notes: Notes) -> bool:
    """Tell probabilities from logits by the original's results, since a softmax can be written in many ways."""
    probes = match_reference(whole, reference, Notes()).probes
    found = [
        probe.outputs[split.scores].reshape(-1, split.classes) for probe in probes if split.scores in probe.outputs
    ]
    if not found:
        raise RefusedError(f"The reference has no values for '{split.scores}', which a decoder needs. Record it again.")
    in_range = not any(((scores < 0) | (scores > 1 + _SLACK)).any() for scores in found)
    if in_range and not all(map(_add_up, found)):
        notes.add(
            "assumption",
            f"The values of '{split.scores}' lie between 0 and 1, but do not add up to 1. "
            "Beam search takes them for probabilities all the same.",
        )
    tokens = f"one-hot vectors of {split.tokens} tokens" if split.one_hot else "token ids"
    kind = "probabilities" if in_range else "logits"
    notes.add("assumption", f"Decoder feeds '{split.input}' {tokens}, and reads '{split.scores}' as {kind}.")
    if split.tokens not in (None, split.classes):
        notes.add(
            "assumption",
            f"'{split.scores}' has {split.classes} classes and '{split.input}' takes {split.tokens} tokens. "
            "Decoder takes each class for the token of the same number.",
        )
    return in_range


def _add_up(scores: Array) -> bool:
    sums = scores.sum(axis=1, dtype=np.float64)
    return not ((np.abs(sums - 1) > _SLACK) & (sums > 0)).any()  # a masked step may give zeros
