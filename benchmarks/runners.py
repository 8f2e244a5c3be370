"""Load a model in each runtime, on one thread. As a script: print one file's load time and peak memory."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np

Call = Callable[[], list[np.ndarray]]
MODULES = {".onnx": "onnxruntime", ".tflite": "ai_edge_litert.interpreter", ".saved": "tensorflow"}


def load(path: Path, x: np.ndarray) -> Call:
    """A call that runs the model on `x`, with zeros for any state."""
    runtime = import_module(MODULES[path.suffix])
    if path.suffix == ".onnx":
        session, feed = _session(path, x)
        return partial(session.run, [output.name for output in session.get_outputs()], feed)
    if path.suffix == ".tflite":
        interpreter = runtime.Interpreter(model_path=str(path), num_threads=1)
        interpreter.allocate_tensors()
        feed = {i["index"]: _or_zeros(x, i["shape"]) for i in interpreter.get_input_details()}
        outputs = [output["index"] for output in interpreter.get_output_details()]

        def invoke() -> list[np.ndarray]:
            for index, array in feed.items():
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in outputs]

        return invoke
    use_one_thread(runtime)
    saved = _saved_model(runtime, path)
    arguments = [runtime.constant(_or_zeros(x, spec.shape)) for spec in saved.run.input_signature]
    return lambda: [tensor.numpy() for tensor in runtime.nest.flatten(saved.run(*arguments))]


def _session(path: Path, x: np.ndarray, has_arena: bool = True):
    """An ONNX Runtime session, and its feed."""
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.enable_cpu_mem_arena = has_arena
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    first, *states = session.get_inputs()
    zeros = {s.name: np.zeros([n if isinstance(n, int) else len(x) for n in s.shape], np.float32) for s in states}
    return session, {first.name: x, **zeros}


def as_stream(path: Path, x: np.ndarray) -> Callable[[], object]:
    """With the options that `Stream` opens a file with, but on one thread."""
    return partial(import_module("onnx_rnn").Stream(_session(path, x, has_arena=False)[0]), x)


def with_binding(path: Path, x: np.ndarray) -> Call:
    """The least that a frame needs: copy it in, run on arrays that were bound once, and copy a result out."""
    runtime, (session, feed) = import_module("onnxruntime"), _session(path, chunk := x.copy(), has_arena=False)
    results, binding, options = session.run(None, feed), session.io_binding(), runtime.RunOptions()
    options.add_run_config_entry("gpu_graph_id", "-1")  # as in `Stream`
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for output, array in zip(session.get_outputs(), results, strict=True):
        binding.bind_output(output.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

    def run(feed: object = feed) -> list[np.ndarray]:  # the binding does not keep its arrays alive
        chunk[...] = x
        session.run_with_iobinding(binding, options)
        return [results[0].copy()]

    return run


def only_invoking(path: Path, x: np.ndarray) -> Callable[[], object]:
    """LiteRT with nothing copied in or out, so that no state is carried."""
    interpreter = import_module(MODULES[".tflite"]).Interpreter(model_path=str(path), num_threads=1)
    interpreter.allocate_tensors()
    for item in interpreter.get_input_details():
        interpreter.set_tensor(item["index"], _or_zeros(x, item["shape"]))
    return interpreter.invoke


@cache
def _saved_model(tf, path: Path):
    return tf.saved_model.load(str(path))


def use_one_thread(tf) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)


def _or_zeros(x: np.ndarray, shape) -> np.ndarray:
    return x if tuple(shape) == x.shape else np.zeros(tuple(shape), np.float32)


def peak_bytes(process: int | str = "self") -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


if __name__ == "__main__":
    model = Path(sys.argv[1])
    import_module(MODULES[model.suffix])
    given, start = np.load(sys.argv[2]), time.perf_counter()
    load(model, given)()
    print(json.dumps([time.perf_counter() - start, peak_bytes()]))
