"""A probe of several steps for a file that takes one step in each call, and keeps its state between the calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from onnx_rnn.from_tflite.original.runner import LiteRunner
from onnx_rnn.gate.reference import Probe


def carried_probe(runner: LiteRunner, probes: Sequence[Probe], time_axes: Mapping[str, int]) -> Probe:
    """Call LiteRT on the ordinary probes, twice over and with no reset, and join the calls into one sequence.

    `time_axes` has those of the ONNX file's inputs and outputs. An output that has none is the last call's.
    """
    ordinary = [probe.inputs for probe in probes if not probe.is_extreme and not probe.is_user_data]
    steady = {name: array for name, array in ordinary[0].items() if name not in time_axes}
    calls = runner.series([feed | steady for feed in ordinary * 2])
    inputs, outputs = (
        {
            name: np.concatenate([group[name] for group in groups], time_axes[name]) if name in time_axes else last
            for name, last in groups[-1].items()
        }
        for groups in ([call.inputs for call in calls], [call.outputs for call in calls])
    )
    layers = {name: np.concatenate([call.layers[name] for call in calls]) for name in calls[0].layers}
    return Probe("calls with no reset", inputs, outputs, layers)
