"""A reference: inputs, and what the original computed from them. docs/formats.md describes the file."""

from __future__ import annotations

import json
import math
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from onnx_rnn.core.array import Array
from onnx_rnn.core.errors import RefusedError, brief
from onnx_rnn.core.notes import Note
from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.probes.arrays import read_arrays

FORMAT = "onnx-rnn reference"
FORMAT_VERSION = 1

Evidence = Literal["gpu-original", "cpu-original", "cpu-rewritten", "supplied"]
Origin = Literal["convert", "record", "user"]


@dataclass(frozen=True)
class Probe:
    name: str
    inputs: dict[str, Array]
    outputs: dict[str, Array]
    layers: dict[str, Array] = field(default_factory=dict)
    """Each recurrence's output as [step, batch, size]: the real steps in the order in which they ran, then zeros."""
    output_noise: dict[str, float] = field(default_factory=dict)
    """How far each output moved when the original's weights were perturbed by a rounding error."""
    layer_noise: dict[str, float] = field(default_factory=dict)
    is_user_data: bool = False


@dataclass(frozen=True)
class Reference:
    probes: list[Probe]
    evidence: Evidence
    origin: Origin
    tolerance: Tolerance = field(default_factory=Tolerance)
    source_sha256: str | None = None
    device: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    output_dtypes: dict[str, str] = field(default_factory=dict)
    """The type of each output that is stored more precisely than the model gives it."""
    notes: list[Note] = field(default_factory=list)
    tolerances: dict[str, dict[str, float]] = field(default_factory=dict)
    """For single outputs or layers, an `atol` or `rtol` that replaces that of `tolerance`."""


def reference_path(model: Path) -> Path:
    return model.with_name(f"{model.name.removesuffix('.onnx')}.reference.npz")


_GROUPS = {"inputs": "in", "outputs": "out", "layers": "layer"}
_PLAIN_FIELDS = ("evidence", "origin", "source_sha256", "device", "versions", "output_dtypes")


def save_reference(reference: Reference, path: Path) -> None:
    """Arrays are stored by position, since a layer's name may be anything."""
    arrays: dict[str, Array] = {}
    probes = []
    for number, probe in enumerate(reference.probes):
        names = {group: list(getattr(probe, group)) for group in _GROUPS}
        noise = {"output_noise": probe.output_noise, "layer_noise": probe.layer_noise}
        probes.append({"name": probe.name, "is_user_data": probe.is_user_data, **names, **noise})
        for group, folder in _GROUPS.items():
            arrays |= {f"{number}/{folder}/{i}": array for i, array in enumerate(getattr(probe, group).values())}
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        **{name: getattr(reference, name) for name in _PLAIN_FIELDS},
    }
    manifest |= {
        "tolerance": asdict(reference.tolerance),
        "tolerances": reference.tolerances,
        "notes": [asdict(n) for n in reference.notes],
        "probes": probes,
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays}.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:  # with no time stamp
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def load_reference(path: Path) -> Reference:
    """A file of ours, an .npz of `in/NAME` and `out/NAME`, or a folder of those."""
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".npz" and file.name[0] != ".")
        if not files:
            raise RefusedError(f"There is no .npz file in '{path}'. Give a reference, or a folder of samples.")
        return Reference([_supplied_probe(file, read_arrays(file)) for file in files], "supplied", "user")
    arrays = read_arrays(path)
    if "manifest" not in arrays:
        return Reference([_supplied_probe(path, arrays)], "supplied", "user")
    try:
        return _from_manifest(json.loads(arrays["manifest"].tobytes()), arrays, path)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise RefusedError(
            f"The reference '{path}' is damaged ({type(error).__name__}: {brief(error)}). Make it again."
        ) from error


def _from_manifest(manifest: dict[str, Any], arrays: dict[str, Array], path: Path) -> Reference:
    if manifest["format"] != FORMAT or manifest["evidence"] not in get_args(Evidence):
        raise ValueError("its manifest is not that of a reference")
    if manifest["version"] > FORMAT_VERSION:
        raise RefusedError(
            f"'{path}' is a reference of format version {manifest['version']}. Upgrade onnx-rnn to read it."
        )
    probes = []
    for number, entry in enumerate(manifest["probes"]):
        inputs, outputs, layers = (
            {str(name): arrays[f"{number}/{folder}/{i}"] for i, name in enumerate(entry[group])}
            for group, folder in _GROUPS.items()
        )
        noise = ({k: float(v) for k, v in entry.get(key, {}).items()} for key in ("output_noise", "layer_noise"))
        probes.append(
            Probe(str(entry["name"]), inputs, outputs, layers, next(noise), next(noise), bool(entry["is_user_data"]))
        )
    if not probes or not all(probe.outputs for probe in probes):
        raise ValueError("it holds no outputs")
    for probe in probes:
        _check_arrays(probe, path)
    reference = Reference(
        probes,
        tolerance=Tolerance(**manifest["tolerance"]),
        notes=[Note(**note) for note in manifest["notes"]],
        tolerances=manifest.get("tolerances", {}),
        **{name: manifest[name] for name in _PLAIN_FIELDS},
    )
    for limits in reference.tolerances.values():
        Tolerance(**limits)
    texts = [reference.source_sha256 or "", reference.device or "", *reference.versions.values()]
    texts += [*reference.output_dtypes.values(), *(text for n in reference.notes for text in (n.kind, n.text))]
    if reference.origin not in get_args(Origin) or not all(isinstance(text, str) for text in texts):
        raise ValueError("its manifest has a field of the wrong type")
    for dtype in reference.output_dtypes.values():
        np.dtype(dtype)
    return reference


def _check_arrays(probe: Probe, path: Path) -> None:
    arrays = [item for group in _GROUPS for item in getattr(probe, group).items()]
    problems = [f"'{name}' is not an array of real numbers" for name, array in arrays if array.dtype.kind not in "biuf"]
    problems += [f"'{name}' is not a sequence" for name, a in probe.layers.items() if a.ndim != 3 or not a.size]
    if not all(0 <= noise < math.inf for noise in (*probe.output_noise.values(), *probe.layer_noise.values())):
        problems.append("a figure for noise is negative or not finite")
    if problems:
        raise RefusedError(f"In the reference '{path}', {problems[0]}. Make it again.")


def _supplied_probe(path: Path, arrays: dict[str, Array]) -> Probe:
    if "manifest" in arrays:
        raise RefusedError(f"'{path}' is a whole reference and not a sample. Give that file in place of its folder.")
    if twice := [name for name in arrays if f"{name}:0" in arrays]:
        raise RefusedError(f"'{path}' has both {twice[0]} and {twice[0]}:0, which are one name. Keep one of them.")
    inputs, outputs = (
        {
            name.removeprefix(prefix).removesuffix(":0"): array
            for name, array in arrays.items()
            if name.startswith(prefix)
        }
        for prefix in ("in/", "out/")
    )
    if not inputs or not outputs:
        raise RefusedError(
            f"'{path}' is not a reference. It needs arrays named in/NAME and out/NAME, for each input and output."
        )
    probe = Probe(path.stem, inputs, outputs, is_user_data=True)
    _check_arrays(probe, path)
    return probe
