"""Comparing two arrays: the figures, and the mismatches that no tolerance covers."""

import numpy as np
import pytest

from onnx_rnn.core.options import Tolerance
from onnx_rnn.gate.judgement.drift import compare


def test_a_comparison_measures_errors_cosine_and_top1_agreement():
    found = compare("y", "output", np.float32([[3, 4], [1, 0]]), np.float32([[4, 3], [2, 0]]), Tolerance())
    assert (found.max_error, found.max_relative_error, found.top1_agreement) == (1, 0.5, 0.5)
    assert found.cosine == pytest.approx(26 / np.sqrt(26 * 29))


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (np.float32([np.nan]), np.float32([1]), "NaN"),
        (np.float32([1]), np.float32([np.inf]), "NaN"),
        (np.float32([[1]]), np.float32([1]), "shape"),
        (np.float64([1]), np.float32([1]), "type"),
        (np.asarray(None), np.asarray(1, "f"), "not a tensor"),
    ],
)
def test_no_tolerance_covers_a_mismatch(actual, expected, words):
    found = compare("y", "output", actual, expected, Tolerance(1e9, 1e9), "float32")
    assert not found.agrees and words in found.mismatch


def test_large_integers_must_be_equal():
    assert not compare("y", "output", np.int64([2**60]), np.int64([2**60 + 1]), Tolerance()).agrees


def test_a_large_sequence_is_compared_in_blocks_with_the_same_figures():
    random = np.random.default_rng(0)
    expected = (random.normal(size=(5, 3, 30000)) * np.linspace(0.1, 9, 30000)).astype(np.float32)
    actual = expected.copy()
    actual[3:, 2, -100:] += 2
    found, (a, b) = compare("h", "layer", actual, expected, Tolerance()), np.float64([actual.ravel(), expected.ravel()])
    assert (found.first_step, found.step_errors) == (3, [0, 0, 0, 2, 2])
    assert found.cosine == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), abs=1e-12)
