"""The last steps of an export, which are the same for every format: metadata, targets and saving."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.core.notes import Notes
from onnx_rnn.core.version import __version__
from onnx_rnn.edge.streaming.timing import declare_timing
from onnx_rnn.onnx_file.metadata import (
    FORMAT_VERSION,
    KEY,
    REWRITTEN_VERSION,
    TIMED_VERSION,
    TRAITS_KEY,
    Metadata,
    Traits,
    as_text,
    parse_entry,
)
from onnx_rnn.onnx_file.nodes import SEARCH_STEP
from onnx_rnn.onnx_file.targets import TARGETS, Target
from onnx_rnn.onnx_graph.description import describe_layers
from onnx_rnn.onnx_graph.forms.adapting import adapt
from onnx_rnn.onnx_graph.saving import save_model
from onnx_rnn.onnx_graph.steps.tuning import tune_loops
from onnx_rnn.source.interface import Export


def add_metadata(
    model: ir.Model,
    specs: Sequence[InputSpec],
    states: Sequence[str],
    source_sha256: str,
    streaming: bool,
    notes: Notes,
) -> None:
    """`states` are the source's own. The model's `meta["states"]` lists those that streaming added."""
    timing = declare_timing(model.graph, notes)
    has_search = any(inner.name == SEARCH_STEP for inner in model.graph.subgraphs())
    metadata = Metadata(
        version=TIMED_VERSION if timing else REWRITTEN_VERSION if has_search else FORMAT_VERSION,
        converter_version=__version__,
        source_sha256=source_sha256,
        layers=describe_layers(model.graph),
        states=[*states, *model.meta["states"]],
        preconditions=[note.text for note in notes if note.kind == "precondition"],
        streaming=streaming,
        lengths=[spec.name for spec in specs if spec.role == "lengths"],
        timing=timing,
    )
    recurrences = [one for node in model.graph.all_nodes() for one in node.meta.get("recurrences", ())]
    traits = Traits(
        backward=[one.name for one in recurrences if one.reverse],
        masked=[one.name for one in recurrences if one.padding == "mask"],
    )
    model.metadata_props.update({KEY: as_text(metadata), TRAITS_KEY: as_text(traits)})


def write_model(model: ir.Model, path: Path, final_name: str, how: Export, notes: Notes) -> None:
    """Adapt a model that has its metadata to the targets, and save it."""
    for target in how.targets:
        _check_timing(model, TARGETS[target])
    tune_loops(model, how.targets)
    adapt(model, how.targets, notes)
    for target in how.targets:
        _check_loops(model.graph, TARGETS[target])
    if how.require_canonical:
        require_canonical_nodes(model)
    save_model(model, path, final_name)


def _check_timing(model: ir.Model, target: Target) -> None:
    if not target.has_computed_sizes and parse_entry(model.metadata_props[KEY], Metadata).timing:
        raise RefusedError(
            f"{target.title} must know each size from the inputs' sizes, and a stream with strides, frames or a delay "
            "gives as many steps as are ready. Start the model after those with --inputs, or choose another --target."
        )


def _check_loops(adapted: ir.Graph, target: Target) -> None:
    loop = next((node for node in adapted.all_nodes() if node.op_type == "Loop"), None)
    if loop and any("Loop" in limit.ops for limit in target.limits):
        raise RefusedError(
            f"{target.title} has no Loop, and '{loop.name}' cannot be a Scan: it stops on its own results, or its "
            "state grows. End the model before it with --outputs, or choose another --target."
        )


def require_canonical_nodes(model: ir.Model) -> None:
    layers = parse_entry(model.metadata_props[KEY], Metadata).layers
    if not layers:
        raise RefusedError("No recurrent layer was found. Without --require-canonical the model converts as plain ops.")
    if kept := next((layer for layer in layers if layer.reason), None):
        raise RefusedError(
            f"'{kept.name}' has no canonical node: {kept.reason}. "
            "Without --require-canonical it is exported as a loop, with the same results but slower."
        )
