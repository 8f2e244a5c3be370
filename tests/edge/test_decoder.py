"""`Decoder`, against searches that run the whole Keras model."""

import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest

import onnx_rnn
from onnx_rnn.edge import decoder as decoder_file
from tests.helpers.translators import TOKENS, Oracle, sentences


def test_greedy_and_beam_search_find_what_keras_does(translation):
    model, converted = translation
    decoder, source = onnx_rnn.Decoder(converted.path), sentences(model, rows=6)
    oracle, found = Oracle(model, [source], 1, 5), {}
    for beams, end in itertools.product((1, 2, 3, 7, TOKENS**4), (None, *range(TOKENS))):
        found[beams, end] = decoder.decode(source, start=1, steps=5, end=end, beams=beams).tolist()
        assert found[beams, end] == oracle.search(beams, end), (beams, end)
    # The cases mean something only if beams change a result, and if the rows of a batch end at different steps.
    assert found[1, None] != found[7, None]
    assert any(len({row.count(end) for row in found[2, end]}) > 1 for end in range(TOKENS))


def test_the_encoder_runs_once_on_each_sentence_and_the_steps_stop_with_the_last_row(translation):
    model, converted = translation
    decoder, source, rows = onnx_rnn.Decoder(converted.path), sentences(model), []

    def counting(part, name):
        return part._replace(run=lambda feed: rows.append((name, len(feed[name]))) or part.run(feed))

    first = decoder.decode(source[:1], start=1, steps=1).item()
    decoder._encoder, decoder._step = counting(decoder._encoder, "source"), counting(decoder._step, "target")
    decoder.decode(source, start=1, steps=2, beams=3)
    assert decoder.decode(source[:1], start=1, steps=50, end=first).tolist() == [[first] * 50]
    assert rows == [("source", 4), ("target", 12), ("target", 12), ("source", 1), ("target", 1)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": [1, 2]}, "has the shape"),
        ({"source": [[1, 2], [3]]}, "Pad its rows"),
        ({"source": np.zeros((1, 0))}, "is empty"),
        ({"source": {"target": [[1]]}}, "takes source"),
        ({"start": TOKENS}, "from 0 to 4"),
        ({"start": "<start>"}, "whole number"),
        ({"end": -1}, "from 0 to 4"),
        ({"steps": 0}, "at least 1"),
        ({"beams": 1.5}, "whole number"),
    ],
)
def test_a_wrong_argument_is_named(change, message, translation):
    with pytest.raises(ValueError, match=message):
        onnx_rnn.Decoder(translation[1].path).decode(**{"source": [[1, 2]], "start": 1, "steps": 3} | change)


def test_the_file_works_by_itself_and_without_the_whole_model(translation, translated):
    model, folder = translation[0], translated.parent
    translated.unlink()
    shutil.copy(decoder_file.__file__, folder)
    source = sentences(model)
    program = f"""import sys, decoder
print(decoder.Decoder("model.onnx").decode({source.tolist()}, start=1, steps=3, beams=2).tolist())
assert not {{"onnx_rnn", "onnx"}} & set(sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True)
    assert printed.strip() == str(Oracle(model, [source], 1, 3).search(2))
