"""GatherTree, in the ONNX file and in the reference, against its definition in NumPy."""

from contextlib import ExitStack

import numpy as np
import pytest
import tensorflow as tf

from onnx_rnn import RefusedError, SourceOptions
from onnx_rnn.commands.shared.formats import open_source
from onnx_rnn.gate.reference import load_reference, reference_path
from tests.helpers.conversion import convert
from tests.helpers.graphs import v1
from tests.helpers.paths import CASES

pytestmark = pytest.mark.slow

END, NAMES = 4, ("tokens", "parents", "lengths")


def gather_tree(tokens, parents, lengths):
    beams = np.full_like(tokens, END)
    for row, beam in np.ndindex(tokens.shape[1:]):
        path, place = [], beam
        for time in reversed(range(min(lengths[row], len(tokens)))):
            path.insert(0, tokens[time, row, place])
            place = parents[time, row, place]
        path = path[: path.index(END)] if END in path else path
        beams[: len(path), row, beam] = path
    return beams


def searches():
    """Rows that are empty, short, full and too long, with end tokens inside and with parents that nothing reads."""
    random = np.random.default_rng(0)
    for steps, batch, width in ((7, 5, 3), (1, 2, 4), (19, 1, 1), (4, 6, 2), (0, 2, 3)):
        tokens, parents = (random.integers(0, limit, (steps, batch, width), np.int32) for limit in (9, width))
        lengths = np.resize(np.array([steps, steps // 2, 0, steps + 3, -1], np.int32), batch)
        parents[:1] = parents[np.arange(steps)[:, None] >= lengths] = -1
        yield tokens, parents, lengths


def saved(folder, op, inputs=(*NAMES, "end")):
    with tf.Graph().as_default() as graph:
        for name, rank in zip(NAMES, (3, 3, 1), strict=True):
            v1.placeholder(tf.int32, [None] * rank, name)
        tf.constant(END, name="end")
    graph_def = graph.as_graph_def()
    graph_def.node.add(name="beams", op=op, input=inputs).attr["T"].type = tf.int32.as_datatype_enum
    (folder / "graph.pb").write_bytes(graph_def.SerializeToString())
    return folder / "graph.pb"


SHAPES = {"tokens": ["time", "batch", "beams"], "parents": ["time", "batch", "beams"], "lengths": ["batch"]}
OPTIONS = {"inputs": NAMES, "outputs": ["beams"], "shape": SHAPES}


@pytest.mark.parametrize("op", ["GatherTree", "Addons>GatherTree"])
def test_both_readings_follow_the_definition(op, tmp_path):
    path = saved(tmp_path, op)
    converted = convert(path, tmp_path, data=dict(zip(NAMES, next(searches()), strict=True)), **OPTIONS)
    assert converted.recurrent_ops == ["Loop"]
    with ExitStack() as resources:
        reference = open_source(path, SourceOptions(**OPTIONS), resources).runner
        for arrays in searches():
            expected, feed = gather_tree(*arrays), dict(zip(NAMES, arrays, strict=True))
            np.testing.assert_array_equal(converted.run(*arrays)[0], expected, strict=True)
            np.testing.assert_array_equal(reference.run("search", feed).outputs["beams"], expected, strict=True)


def test_the_first_version_of_the_op_is_refused(tmp_path):
    with pytest.raises(RefusedError, match="GatherTree"):
        convert(saved(tmp_path, "GatherTree", NAMES), tmp_path, **OPTIONS)


def test_a_search_that_gives_only_tokens_is_compared_by_its_logits(tmp_path):
    converted = convert(CASES / "graphs/seq2seq_beam_decoder/frozen.pb", tmp_path, outputs=["ids"])
    assert converted.recurrent_ops == ["GRU", "Loop", "Loop"]
    assert load_reference(reference_path(converted.path)).probes[0].layers["decoder/search"].shape[2] == 3 * 7
    assert not [name for name in converted.report.power.untested if "MatMul" in name]
