"""A graph's assertions become preconditions."""

import tensorflow as tf

from tests.helpers.commands import said
from tests.helpers.conversion import assert_converts
from tests.helpers.graphs import RNN_INPUT, simple_rnn


def test_an_assertion_becomes_a_precondition_that_probes_obey(tmp_path):
    def run(x):
        tf.debugging.assert_greater(tf.shape(x)[1], 2, "too short")
        return simple_rnn(x)

    converted = assert_converts(run, tmp_path, RNN_INPUT)
    assert "too short" in said(converted, "precondition")
    assert "one step" not in [result.probe for result in converted.report.results]
