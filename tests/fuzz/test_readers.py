"""A few rounds of the fuzzer in readers.py."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer's memory limits are Linux's")
@pytest.mark.slow
def test_seeded_fuzzing_finds_no_fault():
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("readers.py"), "--rounds", "5"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    counts = json.loads(done.stdout.splitlines()[-1])
    assert counts["refused"] > 30 < counts["read"]
