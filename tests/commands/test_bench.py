"""What `bench` reports and refuses."""

import json

import pytest

from tests.helpers.commands import cli
from tests.helpers.wide_model import WIDE_FEATURES, write_wide_model


def test_bench_reports_each_thread_count(tmp_path):
    words = ("--threads", "1,2", "--shape", f"x=5,3,{WIDE_FEATURES}", "--seconds", "0.05", "--json")
    found = json.loads(cli("bench", write_wide_model(tmp_path), *words).stdout)["benchmark"]
    assert found["shapes"] == {"x": [5, 3, WIDE_FEATURES]}
    assert [(timing["provider"], timing["threads"]) for timing in found["timings"]] == [("cpu", 1), ("cpu", 2)]
    for timing in found["timings"]:
        assert 0 < timing["median_seconds"] <= timing["p90_seconds"] <= timing["p99_seconds"]
        assert timing["load_seconds"] > 0 and timing["rows_per_second"] > 0 and timing["runs"] >= 5


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--threads", "0"], 2, "--threads"),
        (["--threads", "two"], 2, "--threads"),
        (["--shape", "y=1"], 2, "The inputs are: x"),
        (["--shape", "x=5,1,7"], 2, "free sizes"),
        (["--seconds", "nan"], 2, "--seconds"),
        (["--provider", "abacus"], 2, "no provider"),
        (["--provider", "migraphx"], 3, "not installed"),
    ],
)
def test_bench_refuses_what_it_cannot_time(tmp_path, words, status, message):
    done = cli("bench", write_wide_model(tmp_path), *words)
    assert done.exit_code == status and message in done.output
