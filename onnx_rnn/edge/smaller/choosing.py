"""Choose each layer's form: keep a change only if the whole model stays within the budget and gains by it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import onnx

from onnx_rnn.edge.smaller.quantizing import NO_KERNEL, Form, Weighted, in_forms, weighted_layers
from onnx_rnn.edge.smaller.trials import Trials
from onnx_rnn.onnx_file.file import OnnxFile
from onnx_rnn.onnx_file.runtimes.runtime import RuntimeFailure
from onnx_rnn.onnx_file.targets import TARGETS

Goal = Literal["speed", "size"]

_STEPS: dict[Goal, tuple[Form, ...]] = {
    "speed": ("int8 arithmetic", "int8 arithmetic, one scale"),
    "size": ("float16", "int8"),
}
"""Every layer tries the finer form before any tries the coarser, so that one layer cannot spend the whole budget."""
_LEAST_SPEED_UP, _LEAST_SAVED_BYTES = 1.03, 512


@dataclass(frozen=True)
class Choice:
    layer: str
    op_type: str
    float_bytes: int
    form: Form = "float32"
    reason: str | None = None
    """Why it was not given a smaller or faster form."""


def choose(
    file: OnnxFile,
    goal: Goal,
    trials: Trials,
    announce: Callable[[str], None],
    targets: Sequence[str] = (),
) -> tuple[onnx.ModelProto, list[Choice]]:
    """The optimized model, and what became of each layer."""
    layers, model = weighted_layers(file.proto), file.proto
    choices = {layer: Choice(layer.name, layer.op_type, layer.size_bytes) for layer in layers}
    forms: dict[Weighted, Form] = {}
    lacking = [name for name in targets if not TARGETS[name].has_int8_kernels]
    for form in _STEPS[goal]:
        for layer in layers:
            if goal == "speed" and (lacking or layer.obstacle):
                obstacle = layer.obstacle or f"{NO_KERNEL} on {' or '.join(lacking)}"
                choices[layer] = replace(choices[layer], reason=obstacle)
                continue
            announce(f"Trying {form} for {layer.name}")
            trial = in_forms(file.proto, forms | {layer: form})
            try:
                reason = _no_gain(trials, goal, model, trial)
            except RuntimeFailure as failure:
                raise RuntimeFailure(f"While trying {form} for '{layer.name}': {failure}") from failure
            if reason is None:
                model, forms[layer] = trial, form
            choices[layer] = replace(
                choices[layer], form=forms.get(layer, "float32"), reason=reason and f"{form} {reason}"
            )
    return model, list(choices.values())


def _no_gain(trials: Trials, goal: Goal, model: onnx.ModelProto, trial: onnx.ModelProto) -> str | None:
    """Why `trial` is no better than `model`, as the end of a sentence, or None if it is."""
    if goal == "size" and model.ByteSize() - trial.ByteSize() < _LEAST_SAVED_BYTES:
        return "saves too little"
    if (problem := trials.over_budget(trial)) or goal == "size":
        return problem
    before, after = trials.latencies([model, trial])
    return None if before >= _LEAST_SPEED_UP * after else f"takes {after / before:.2f} times as long"
