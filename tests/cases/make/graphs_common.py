"""Weights, sample inputs and case files for the graphs_*.py scripts. Needs Python 3.6 or later and NumPy.

Each script rewrites its own folders under ../graphs. Where it has several, words on its command line
select them by name.
"""

import json
import os
import shutil
import sys
import zlib
from pathlib import Path

import numpy as np

GRAPHS = Path(__file__).resolve().parent.parent / "graphs"

# Batch and time of each sample. ONNX Runtime has separate code for batches of 1, 3, and 5 or more.
SAMPLE_SIZES = [(3, 7), (1, 19), (5, 10)]


def is_selected(name):
    words = sys.argv[1:]
    return not words or any(word in name for word in words)


def start_case(name, seed=0):
    """Empties the case's folder and returns a generator seeded by its name and `seed`.

    The folder becomes the current one, so that TensorFlow sees and records only relative paths.
    """
    folder = GRAPHS / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.chdir(folder)
    return np.random.RandomState(zlib.crc32(name.encode(), seed))


def random_weight(rng, name, shape):
    """Keeps gates off their flat ends and biases off zero, where a misplaced weight would not show."""
    if len(shape) == 1:
        value = rng.uniform(0.15, 0.6, shape) * rng.choice([-1, 1], shape)
    elif "embedding" in name:
        value = rng.standard_normal(shape)
    else:
        value = rng.standard_normal(shape) * 1.2 / np.sqrt(shape[0])
    return value.astype(np.float32)


def normal(rng, *shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def integers(rng, low, high, *shape):
    return rng.randint(low, high, shape).astype(np.int32)


def row_lengths(rng, batch, steps, shortest=1):
    """One row fills the sequence and, given room, another is as short as the model allows."""
    lengths = integers(rng, 2, steps, batch)
    lengths[0] = shortest
    lengths[-1] = steps
    return lengths


def padded(rng, values, left=False):
    """Zeroes the end, or else the start, of the rows of a batch-major array."""
    batch, steps = values.shape[:2]
    padding = np.arange(steps) >= row_lengths(rng, batch, steps)[:, None]
    values[padding[:, ::-1] if left else padding] = 0
    return values


def frames(features, steps=None, batch=None):
    """Draws a batch-major input `x`. A size given here is fixed in the model."""
    return lambda rng, rows, time: {"x": normal(rng, batch or rows, steps or time, features)}


def frames_and_lengths(features, steps=None, shortest=1):
    """Steps past a row's length hold noise, so that reading them changes the result."""

    def draw(rng, batch, time):
        time = steps or time
        return {"x": normal(rng, batch, time, features), "lengths": row_lengths(rng, batch, time, shortest)}

    return draw


def draw_feeds(rng, draw):
    return [draw(rng, batch, steps) for batch, steps in SAMPLE_SIZES]


def write_case(model, producer, source, args, feeds, results, oracle, nodes=None, message=None):
    """Writes case.json and the samples. The model's docstring says what the case is.

    A case is `refuse` if it has a `message`, `canonical` if it has a count of `nodes`, and otherwise `equal`.
    """
    case = {
        "what": " ".join(model.__doc__.split()),
        "producer": producer,
        "source": source,
        "args": args,
        "inputs": list(feeds[0]) if feeds else [],
        "outputs": list(results[0]) if results else [],
    }
    if message:
        case.update(expect="refuse", message=message)
    elif nodes:
        case.update(expect="canonical", max_rnn_nodes=nodes)
    else:
        case.update(expect="equal")
    case["oracle"] = oracle
    Path("case.json").write_text(json.dumps(case, indent=2) + "\n")

    for index, (feed, result) in enumerate(zip(feeds, results)):
        assert all(np.isfinite(value).all() and np.ptp(value) > 0 for value in result.values()), "a dead output"
        arrays = {"in/" + name: value for name, value in feed.items()}
        arrays.update({"out/" + name: value for name, value in result.items()})
        os.makedirs("samples", exist_ok=True)
        np.savez(f"samples/{index}.npz", **arrays)
    print("wrote", model.__name__, flush=True)
