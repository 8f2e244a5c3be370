"""Where the example models and the recorded cases are, and small tools for the files of a test."""

import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "models"
CASES = ROOT / "tests" / "cases"
GRAPHS = CASES / "graphs"

CLASSIFIER = MODELS / "cudnn_lstm_classifier.h5"
KERAS1_GRU = MODELS / "keras1_gru.h5"
CHECKPOINT = MODELS / "cudnn_checkpoint"
SAVED_MODEL = GRAPHS / "tf2_autograph_gru" / "saved_model"
FROZEN = GRAPHS / "while_loop_lstm_sliced" / "frozen.pb"
RELU_RNN = GRAPHS / "relu_rnn_time_major" / "frozen.pb"


def contents(folder):
    """The bytes of each file in a folder, by name."""
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_files(root, files):
    """Write each text or bytes of `files` to its relative path under `root`."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def copy_checkpoint(prefix):
    """Copy the example checkpoint's files to a new prefix, without its `checkpoint` state file."""
    prefix.parent.mkdir(exist_ok=True)
    for path in CHECKPOINT.glob("model.ckpt.*"):
        shutil.copy(path, f"{prefix}{path.suffix}")
