"""Fuzz every reader: a damaged file must be read or refused, quickly and in bounded memory.

    python tests/fuzz/readers.py [--rounds N] [--first N] [--convert] [--keep FOLDER] [WORD...]

A case is fixed by its target's name and its number. Exits 1 if any case ends in another way.
"""

import argparse
import faulthandler
import json
import os
import random
import resource
import select
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3", ORT_DISABLE_TELEMETRY="1")

from contextlib import ExitStack

import mutations as damage
import numpy as np
import onnx
import tensorflow as tf
import tf_keras
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import onnx_rnn
import onnx_rnn.from_tensorflow.sources.opening
from onnx_rnn.commands.batch.jobs import Settings, fingerprint
from onnx_rnn.commands.batch.manifest import plan_manifest
from onnx_rnn.commands.batch.planning import plan_folder
from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.core.inputs import InputSpec
from onnx_rnn.gate.probes.data import load_data

MODELS, CASES = Path(__file__).parents[2] / "models", Path(__file__).parents[1] / "cases"
SECONDS, MEMORY_KIB = 60, 3 << 20
MANIFEST = """[defaults]\nopset = 17\natol = 1e-5\n[[model]]\nsource = "a/m.h5"\noutput = "b"\noutputs = ["y"]
set = { keep = [1.0, 2] }\nshape = { x = [1, "time"] }\n[[model]]\nsource = "n.pb"\ntime_limit = 5\nseed = 1\n"""


@dataclass
class Target:
    sample: str
    """A folder that `make_samples` writes."""
    damaged: str
    mutate: object
    read: object


def make_samples(root):
    def put(name, source):
        (root / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, root / name)

    put("keras1/model", MODELS / "keras1_gru.h5")
    put("keras2/model", MODELS / "cudnn_lstm_classifier.h5")
    put("keras3/model", CASES / "keras/k315_unlike_directions/model.keras")
    put("crf/model", CASES / "keras/k29_addons_crf/model.h5")
    put("pickle/model", CASES / "keras/k224_pickled/model.pkl")
    put("joblib/model", CASES / "keras/k212_joblib_wrapper/model.joblib")
    put("lambdas/model", CASES / "keras/k224_lambdas/model.h5")
    put("frozen/model", CASES / "graphs/while_loop_lstm_sliced/frozen.pb")
    put("saved/model", CASES / "graphs/tf2_autograph_gru/saved_model")
    put("checkpoint/model", MODELS / "cudnn_checkpoint")
    put("tfjs_layers/model", CASES / "tfjs/keras2_quantized")
    put("tfjs_graph/model", CASES / "tfjs/graph_fused")
    for name, kind in (("tar", "tar"), ("tgz", "gztar"), ("zip", "zip")):
        (root / name).mkdir()
        Path(shutil.make_archive(root / name / "model", kind, root / "saved")).rename(root / name / "model")
    (root / "other").mkdir()
    graph = tf.compat.v1.GraphDef.FromString((root / "frozen/model").read_bytes())
    (root / "other/model").write_text(text_format.MessageToString(graph))
    (root / "other/table").write_text("Export\na;b;c\n" + "0,5;-1,25;3e-2\n1.234,5;7;8\n" * 3)
    (root / "other/manifest").write_text(MANIFEST)
    np.savez_compressed(root / "other/arrays.npz", x=np.ones((1, 2, 3)))
    np.save(root / "other/array.npy", np.ones((1, 2, 3)))
    if not (pid := os.fork()):  # this process must never run TensorFlow, or it could not fork
        try:
            onnx_rnn.convert(MODELS / "keras1_gru.h5", root / "gate/model.onnx")
            save_tflite(root / "tflite/model")
        finally:
            os._exit(0)
    os.waitpid(pid, 0)


def save_tflite(path):
    """A fused op and a loop."""
    layers = [tf_keras.layers.LSTM(3, return_sequences=True), tf_keras.layers.GRU(2)]
    model = tf_keras.Sequential([tf_keras.Input((4, 2), batch_size=1), *layers])
    function = tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec(model.input_shape))
    path.parent.mkdir()
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function]).convert())


def targets(converts):
    def model(folder, outputs=()):
        for job in plan_folder(folder, folder / "out", Settings())[0]:
            fingerprint(job)
        options = onnx_rnn.SourceOptions(outputs=outputs)
        if converts:
            onnx_rnn.convert(folder / "model", folder / "out.onnx", options=options)
        else:
            with ExitStack() as resources:
                assert open_source(folder / "model", options, resources).identity

    def data(name):
        return lambda folder: load_data(folder / name, [InputSpec("x", "float32", ("b", "t", 3), "values", 0, 1)])

    def gate(folder):
        onnx_rnn.verify(folder / "model.onnx")

    def manifest(folder):
        plan_manifest(folder / "manifest", folder, Settings())

    raw, member, proto = damage.raw_bytes, damage.zip_member, damage.proto_structure
    frozen, checkpoint = partial(model, outputs=["y", "c"]), partial(model, outputs=["logits"])
    reference, prefix = "model.reference.npz", "model/model.ckpt"
    return {
        "keras1 configuration": Target("keras1", "model", damage.hdf5_configuration, model),
        "keras1 structure": Target("keras1", "model", damage.hdf5_structure, model),
        "keras2 configuration": Target("keras2", "model", damage.hdf5_configuration, model),
        "keras2 structure": Target("keras2", "model", damage.hdf5_structure, model),
        "keras2 bytes": Target("keras2", "model", raw, model),
        "lambdas configuration": Target("lambdas", "model", damage.hdf5_configuration, model),
        "keras3 configuration": Target("keras3", "model", member(".json", damage.json_structure), model),
        "keras3 structure": Target("keras3", "model", member(".h5", damage.hdf5_structure), model),
        "crf configuration": Target("crf", "model", damage.hdf5_configuration, model),
        "frozen bytes": Target("frozen", "model", raw, frozen),
        "frozen structure": Target("frozen", "model", proto(tf.compat.v1.GraphDef), frozen),
        "frozen text": Target("other", "model", damage.text, frozen),
        "saved structure": Target("saved", "model/saved_model.pb", proto(SavedModel), model),
        "saved index": Target("saved", "model/variables/variables.index", raw, model),
        "checkpoint structure": Target("checkpoint", f"{prefix}.meta", proto(tf.compat.v1.MetaGraphDef), checkpoint),
        "checkpoint shard": Target("checkpoint", f"{prefix}.data-00000-of-00001", raw, checkpoint),
        "checkpoint state": Target("checkpoint", "model/checkpoint", damage.text, checkpoint),
        "tfjs layers structure": Target("tfjs_layers", "model/model.json", damage.json_structure, model),
        "tfjs graph structure": Target("tfjs_graph", "model/model.json", damage.json_structure, model),
        **{f"{name} bytes": Target(name, "model", raw, model) for name in ("pickle", "joblib", "tflite")},
        **{f"archive {name}": Target(name, "model", raw, model) for name in ("tar", "tgz", "zip")},
        "data csv": Target("other", "table", damage.text, data("table")),
        "data npy": Target("other", "array.npy", raw, data("array.npy")),
        "data npz": Target("other", "arrays.npz", raw, data("arrays.npz")),
        "manifest text": Target("other", "manifest", damage.text, manifest),
        "reference bytes": Target("gate", reference, member(".npy", raw), gate),
        "reference structure": Target("gate", reference, member("manifest.npy", damage.json_in_array), gate),
        "onnx bytes": Target("gate", "model.onnx", raw, gate),
        "onnx structure": Target("gate", "model.onnx", proto(onnx.ModelProto), gate),
    }


def run_case(name, number, target, root):
    """Case 0 is the undamaged sample, which must be read: a target that refuses everything would prove nothing."""
    shutil.rmtree(root / "case", ignore_errors=True)
    folder = shutil.copytree(root / target.sample, root / "case")
    try:
        if number:
            target.mutate(random.Random(f"{name} {number}"), folder / target.damaged)
        target.read(folder)
        result = "read"
    except Exception as error:
        status = error.exit_status if isinstance(error, onnx_rnn.OnnxRnnError) and number else 4
        result = {1: "not verified", 2: "refused", 3: "not verified"}.get(status)
        if result is None:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if f"{os.sep}onnx_rnn{os.sep}" in frame.filename] or frames
            result = f"FAULT at {Path(ours[-1].filename).name}:{ours[-1].lineno}: {repr(error)[:160]}"
    return "FAULT: too much memory" if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > MEMORY_KIB else result


def run_cases(name, numbers, target, root):
    """Yields each number and result. One fork runs cases until a fault, so a crash or a hang is a result too."""
    numbers = list(numbers)
    while numbers:
        (results, to_parent), (go_on, to_fork) = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            try:
                faulthandler.enable()
                faulthandler.register(signal.SIGTERM, chain=True)
                resource.setrlimit(resource.RLIMIT_DATA, (4 * MEMORY_KIB << 10,) * 2)
                tempfile.tempdir = str(root)
                os.close(to_fork)
                for number in numbers:
                    os.write(to_parent, json.dumps(run_case(name, number, target, root)).encode())
                    if not os.read(go_on, 1):
                        break
            finally:
                os._exit(0)
        os.close(to_parent)
        result = ""
        while numbers and not result.startswith("FAULT"):
            if select.select([results], [], [], SECONDS)[0]:
                result = json.loads(os.read(results, 4096) or '"FAULT: crashed"')
            else:
                result = "FAULT: hung"
            yield numbers.pop(0), result
            if not result.startswith("FAULT"):
                os.write(to_fork, b".")
        if result == "FAULT: hung":
            os.kill(pid, signal.SIGTERM)
        for descriptor in (to_fork, go_on, results):
            os.close(descriptor)
        os.waitpid(pid, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only targets whose name holds one of these")
    parser.add_argument("--rounds", type=int, default=100, help="cases for each target")
    parser.add_argument("--first", type=int, default=0, help="number of the first case")
    parser.add_argument("--convert", action="store_true", help="go on to convert what is read")
    parser.add_argument("--keep", type=Path, help="copy the files of each fault here")
    arguments, total = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        make_samples(root := Path(scratch))
        for name, target in targets(arguments.convert).items():
            if arguments.words and not any(word in name for word in arguments.words):
                continue
            counts = Counter()
            for number, result in run_cases(
                name, range(arguments.first, arguments.first + arguments.rounds), target, root
            ):
                counts["FAULT" if result.startswith("FAULT") else result] += 1
                if result.startswith("FAULT"):
                    print(f"  {name} {number}: {result}", flush=True)
                    if arguments.keep:
                        shutil.copytree(root / "case", arguments.keep / f"{name} {number}", dirs_exist_ok=True)
            print(f"{name}: {dict(counts)}", flush=True)
            total += counts
    print(json.dumps(total))
    return 1 if total["FAULT"] else 0


if __name__ == "__main__":
    sys.exit(main())
