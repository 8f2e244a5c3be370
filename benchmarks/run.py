"""Measure onnx-rnn's files against hand-built graphs, tf2onnx, LiteRT and TensorFlow, and print the tables.

    python benchmarks/run.py [--only latency,repair,loading,optimize,int8,stream,conversion] [MODEL ...]

It needs Linux and `pip install ai-edge-litert`. With the defaults it takes about ten minutes.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import runners

import onnx_rnn
from models import CLASSES, MODELS, SCALED, WIDE_GRUS, Model, by_hand, doing_nothing, in_int8_by_hand, in_keras
from onnx_rnn.edge.timing import latency_of_each

os.environ |= {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3"}
PARTS = ("latency", "repair", "loading", "optimize", "int8", "stream", "conversion")
FILES = {
    "onnx-rnn": "ours.onnx",
    "hand-built": "hand.onnx",
    "tf2onnx": "peer.onnx",
    "LiteRT": "model.tflite",
    "TensorFlow": "model.saved",
}
# tf2onnx's command line cannot open a Keras 3 file. This is the least that its Python API needs.
TF2ONNX = """
import sys, keras, tensorflow as tf, tf2onnx
model = keras.saving.load_model(sys.argv[1])
specs = [tf.TensorSpec(i.shape, i.dtype, name="x") for i in model.inputs]
tf2onnx.convert.from_function(tf.function(lambda x: model(x)), specs, opset=17, output_path=sys.argv[2])
"""


def make_files(model: Model, folder: Path) -> None:
    import tensorflow as tf
    import tf2onnx
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def traced(fixed_batch: bool) -> tuple[object, list[object]]:
        built = in_keras(model, fixed_batch, explicit_state=model.is_streaming)
        specs = [tf.TensorSpec(item.shape, item.dtype, name=f"x{n}") for n, item in enumerate(built.inputs)]
        return tf.function(lambda *x: built(list(x) if len(x) > 1 else x[0]), input_signature=specs), specs

    runners.use_one_thread(tf)
    folder.mkdir(exist_ok=True)
    np.save(folder / "x.npy", model.feed())
    source = in_keras(model)
    onnx_rnn.convert(source, folder / FILES["onnx-rnn"], streaming=model.is_streaming)
    onnx.save(by_hand(model, source.get_weights()), folder / FILES["hand-built"])
    function, specs = traced(fixed_batch=False)
    tf2onnx.convert.from_function(function, specs, opset=17, output_path=str(folder / FILES["tf2onnx"]))
    function, _ = traced(fixed_batch=True)  # LiteRT's own ops need fixed sizes
    module = tf.Module()
    module.run, module.weights = function, list(function.get_concrete_function().variables)
    tf.saved_model.save(module, str(folder / FILES["TensorFlow"]))
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(), lower_control_flow=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen], module)
    (folder / FILES["LiteRT"]).write_bytes(converter.convert())


def _timed(paths: Sequence[Path], x: np.ndarray, seconds: float) -> list[float]:
    return latency_of_each([partial(runners.load, path, x) for path in paths], seconds, copies=7)


def latency(model: Model, folder: Path, seconds: float) -> list[str]:
    """A runtime whose answer is not TensorFlow's gets no figure. The hand-built graph has no mask, so it is exempt."""
    calls = {name: runners.load(folder / file, model.feed()) for name, file in FILES.items()}
    answers = {name: next(y for y in call() if y.shape[-1] == CLASSES) for name, call in calls.items()}
    right = [name for name, y in answers.items() if np.allclose(y, answers["TensorFlow"], atol=1e-4)]
    if "onnx-rnn" not in right or not ("hand-built" in right or model.is_masked):
        sys.exit(f"{model.title}: only {', '.join(right)} agree with TensorFlow")
    times = dict(zip(calls, _timed([folder / file for file in FILES.values()], model.feed(), seconds), strict=True))
    ours = times.pop("onnx-rnn")
    ratios = (f"{t / ours:.2f}" if name in (*right, "hand-built") else "wrong" for name, t in times.items())
    return [model.title, f"{ours * 1e6:,.1f}", *ratios]


def mask_cost(model: Model, folder: Path, seconds: float) -> list[str]:
    """Our masked file, against our file of the same model with no mask."""
    plain = onnx_rnn.convert(in_keras(replace(model, is_masked=False)), folder / "unmasked.onnx").path
    feeds = [replace(model, batch=batch).feed() for batch in (1, model.batch)]
    pairs = [_timed([folder / FILES["onnx-rnn"], plain], x, seconds / 2) for x in feeds]
    return [f"{masked / unmasked:.2f}" for masked, unmasked in pairs]


def repair(model: Model, folder: Path, seconds: float) -> list[str]:
    """tf2onnx's file, against the same after `convert`, and against our file of the Keras model."""
    theirs, ours = folder / FILES["tf2onnx"], folder / FILES["onnx-rnn"]
    repaired = onnx_rnn.convert(theirs, folder / "repaired.onnx").path
    before, after, direct = _timed([theirs, repaired, ours], model.feed(), seconds)
    return [model.title, f"{before / after:.2f}", f"{after / direct:.2f}"]


def loading(model: Model, folder: Path) -> list[str]:
    cells = [model.title]
    for file in FILES.values():
        path = folder / file
        command = [sys.executable, runners.__file__, path, folder / "x.npy"]
        seconds, peak = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
        size = sum(item.stat().st_size for item in (path, *path.rglob("*")) if item.is_file())
        cells.append(f"{size / 1e3:,.0f} / {seconds * 1e3:,.0f} / {peak / 1e6:,.0f}")
    return cells


def optimized(model: Model, folder: Path, seconds: float) -> list[str]:
    ours, data = folder / FILES["onnx-rnn"], replace(model, batch=16).feed()
    fast, small = (onnx_rnn.optimize(ours, folder / f"{g}.onnx", goal=g, data=data) for g in ("speed", "size"))
    before, after = _timed([ours, fast.path], model.feed(), seconds / 2)
    is_changed = any(choice.form != "float32" for choice in fast.layers)
    speed = [f"{before / after:.2f}", f"{fast.report.max_error:.0e}"] if is_changed else ["unchanged", ""]
    return [model.title, *speed, f"{small.bytes_after / small.bytes_before:.2f}", f"{small.report.max_error:.0e}"]


def in_int8(model: Model, folder: Path, seconds: float) -> list[str]:
    """A wide GRU after `optimize`, and written in int8 by hand, against our float file."""
    folder.mkdir(exist_ok=True)
    source, data = in_keras(model), replace(model, batch=4, steps=100).feed()
    ours = onnx_rnn.convert(source, folder / FILES["onnx-rnn"], streaming=model.is_streaming).path
    fast, hand = onnx_rnn.optimize(ours, folder / "speed.onnx", data=data), folder / FILES["hand-built"]
    onnx.save(in_int8_by_hand(model, source.get_weights()), hand)
    if not np.allclose(*(runners.load(path, model.feed())()[0] for path in (hand, ours)), atol=0.01):
        sys.exit(f"{model.title}: the hand-built graph is outside the budget")
    before, *after = _timed([ours, fast.path, hand], model.feed(), seconds / 2)
    return [model.title, f"{before * 1e6:,.0f}", *(f"{before / t:.2f}" for t in after), f"{fast.report.max_error:.0e}"]


def frame_profile(model: Model, folder: Path, seconds: float) -> Iterator[list[str]]:
    """One frame by each way of calling, down to a model that computes nothing."""
    ours, hand, lite, empty = (folder / FILES.get(n, "empty.onnx") for n in ("onnx-rnn", "hand-built", "LiteRT", ""))
    onnx.save(doing_nothing(onnx.load(ours)), empty)
    ways = {
        "LiteRT": (runners.load, lite),
        "onnx-rnn, `Stream`": (runners.as_stream, ours),
        "onnx-rnn, `session.run`": (runners.load, ours),
        "onnx-rnn, IOBinding": (runners.with_binding, ours),
        "hand-built, `session.run`": (runners.load, hand),
        "hand-built, IOBinding": (runners.with_binding, hand),
        "an empty model, `session.run`": (runners.load, empty),
        "an empty model, IOBinding": (runners.with_binding, empty),
        "LiteRT's `invoke` alone": (runners.only_invoking, lite),
    }
    times = latency_of_each([partial(*way, model.feed()) for way in ways.values()], seconds, copies=7)
    for name, taken in zip(ways, times, strict=True):
        yield [name, f"{taken * 1e6:.1f}", f"{times[0] / taken:.2f}", f"{times[1] / taken:.2f}"]


def conversion(model: Model, folder: Path, rounds: int, with_peer: bool) -> list[str]:
    folder.mkdir(exist_ok=True)
    source, built = folder / "source.keras", in_keras(model)
    built.save(source)
    commands = [[sys.executable, "-m", "onnx_rnn", "convert", source, "-o", folder / "timed.onnx"]]
    commands += [[sys.executable, "-c", TF2ONNX, source, folder / "timed_peer.onnx"]] * with_peer
    ours, *peer = np.min([[_cost(command) for command in commands] for _ in range(rounds)], axis=0)
    theirs = [f"{peer[0][0]:.1f}", f"{ours[0] / peer[0][0]:.2f}"] if peer else ["", ""]
    weights = 4 * built.count_params() / 1e6
    memory = [f"{ours[1] / 1e6:,.0f}", f"{peer[0][1] / 1e6:,.0f}" if peer else "", f"{1000 + 5 * weights:,.0f}"]
    return [model.title, f"{weights:,.2f}", f"{ours[0]:.1f}", *theirs, *memory]


def _cost(command: Sequence[object]) -> tuple[float, int]:
    """Seconds, and the most memory that the process and its children held at one time."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):  # it has just ended
                peak = max(peak, runners.peak_bytes(process.pid), _resident_bytes(process.pid))
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"exit status {process.returncode}: {command}")
    return time.perf_counter() - start, peak


def _resident_bytes(pid: int) -> int:
    """A child that has not yet started its own program has its parent's memory, and is not counted."""
    family = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    programs = {Path(f"/proc/{member}/cmdline").read_bytes(): member for member in reversed(family)}
    pages = (int(Path(f"/proc/{member}/statm").read_text().split()[1]) for member in programs.values())
    return sum(pages) * os.sysconf("SC_PAGE_SIZE")


def _has_loop(path: Path) -> bool:
    return any(node.op_type == "Loop" for node in onnx.load(path).graph.node)


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with redirect_stdout(sys.stderr):  # the converters print
        lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    print(caption, "", *(f"| {' | '.join(cells)} |" for cells in lines), "", sep="\n", flush=True)


def main(arguments: argparse.Namespace, work: Path) -> None:
    names, parts, seconds = arguments.models or [*MODELS, *SCALED], arguments.only.split(","), arguments.seconds
    chosen, frame = [(MODELS[name], work / name) for name in names if name in MODELS], MODELS["frame"]
    needed = dict(chosen if set(parts) - {"int8", "stream", "conversion"} else ())
    for model, folder in (needed | ({frame: work / "frame"} if "stream" in parts else {})).items():
        with redirect_stdout(sys.stderr):
            make_files(model, folder)
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].splitlines()[:1] or [platform.machine()]
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("onnxruntime", "tf2onnx", "ai-edge-litert", "tensorflow")
    )
    print(f"{cpu[0].strip(': ' + chr(9))}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}; {packages}\n")
    if "latency" in parts:
        caption = "Latency on one thread: ours in µs, and the others as multiples of it."
        table(caption, ["Model", *FILES], (latency(*item, seconds) for item in chosen))
        rows = (["Masked over unmasked", *mask_cost(*item, seconds)] for item in chosen if item[0].is_masked)
        table("The text model with a mask, as a multiple of the same with none.", ["", "batch 1", "batch 8"], rows)
    if "repair" in parts:
        looping = (item for item in chosen if not item[0].is_streaming and _has_loop(item[1] / FILES["tf2onnx"]))
        header = ["Model", "times as fast as before", "time against converting the Keras model"]
        table("tf2onnx's files with loops, after `convert`.", header, (repair(*item, seconds) for item in looping))
    if "loading" in parts:
        caption = "File in kB / loading and the first run in ms / peak memory of the whole process in MB."
        table(caption, ["Model", *FILES], (loading(*item) for item in chosen))
    plain = [(model, folder) for model, folder in chosen if not model.is_masked and not model.is_streaming]
    if "optimize" in parts:
        header = ["Model", "`speed`: times as fast", "drift", "`size`: share of the file", "drift"]
        table("`optimize` at the default budget.", header, (optimized(*item, seconds) for item in plain))
    if "int8" in parts:
        header = ["Model", "float, µs", "`optimize`: times as fast", "hand-built: times as fast", "error"]
        rows = (in_int8(model, work / f"int8_{number}", seconds) for number, model in enumerate(WIDE_GRUS))
        table("Wide GRUs in int8.", header, rows)
    if "stream" in parts:
        header = ["File and call", "µs", "times as fast as LiteRT", "`Stream`'s time over this"]
        table(f"{frame.title}.", header, frame_profile(frame, work / "frame", seconds))
    if "conversion" in parts:
        header = ["Model", "weights MB", "onnx-rnn s", "tf2onnx s", "ratio", "onnx-rnn MB", "tf2onnx MB", "bound MB"]
        jobs = [(*item, arguments.rounds, True) for item in plain]
        jobs += [(SCALED[name], work / name, 1, name != "giant") for name in names if name in SCALED]
        table("Conversion as a fresh process; ours includes verification.", header, (conversion(*job) for job in jobs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join([*MODELS, *SCALED]))
    parser.add_argument("--only", default=",".join(PARTS), help="which tables to print")
    parser.add_argument("--seconds", type=float, default=12.0, help="how long to time each model")
    parser.add_argument("--rounds", type=int, default=3, help="how often to time each conversion; the least counts")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the models")
    parsed = parser.parse_args()
    if unknown := {*parsed.models} - {*MODELS, *SCALED} or {*parsed.only.split(",")} - {*PARTS}:
        parser.error(f"unknown: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        (parsed.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        main(parsed, parsed.keep or Path(scratch))
