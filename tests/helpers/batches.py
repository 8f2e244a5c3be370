"""Manifests whose models misbehave on purpose, and ways to watch a running batch."""

import os
import shutil
import sys
import time

from tests.helpers.paths import KERAS1_GRU


def batch_command(*words):
    """The words that run `onnx-rnn batch` in a process of its own."""
    return [sys.executable, "-m", "onnx_rnn", "batch", *map(str, words)]


def write_manifest(folder, code_by_name, **limits_by_name):
    """Write a manifest with a copy of one model for each name. Returns its path.

    Each model runs its code as `custom_objects`, which is how a real conversion is made to misbehave.
    A keyword gives further lines of TOML for the model of that name.
    """
    tables = []
    for name, code in code_by_name.items():
        (folder / name).mkdir()
        (folder / name / "code.py").write_text(code)
        shutil.copy(KERAS1_GRU, folder / f"{name}.h5")
        keys = f'source = "{name}.h5"\ncustom_objects = "{name}/code.py"\n{limits_by_name.get(name, "")}'
        tables.append(f"[[model]]\n{keys}\n")
    (folder / "models.toml").write_text("".join(tables))
    return folder / "models.toml"


def stalling_once(marker):
    """Code that hangs the first time that it runs, once it has written its process id to `marker`."""
    return f"""
import os, pathlib, time
if not (marker := pathlib.Path({str(marker)!r})).exists():
    marker.with_suffix(".part").write_text(str(os.getpid()))
    marker.with_suffix(".part").rename(marker)
    time.sleep(1000)
"""


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def statuses(result):
    """Each model's status by name, or "unchanged" if the batch did not convert it again."""
    return {model.name: "unchanged" if model.unchanged else model.status for model in result.models}
