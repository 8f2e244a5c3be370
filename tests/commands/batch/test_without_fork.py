"""`batch` as it runs on macOS and Windows, with a fresh interpreter for each model."""

import shutil

import pytest

import onnx_rnn
from tests.helpers.paths import KERAS1_GRU


@pytest.mark.slow
def test_models_convert_and_keep_their_limits_without_fork(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import os\ndel os.fork, os.killpg, os.symlink")
    monkeypatch.syspath_prepend(tmp_path / "site")  # every process of the batch inherits this
    monkeypatch.setattr("onnx_rnn.commands.batch.workers.START_METHOD", "spawn")
    (tmp_path / "good.py").write_text("import os\nassert not hasattr(os, 'fork')")
    (tmp_path / "aborting.py").write_text("import os\nos.abort()")
    cases = {
        "crash": 'custom_objects = "aborting.py"',
        "timeout": "time_limit = 0.01",
        "memory": "memory_limit = 0.02",
        "verified": 'custom_objects = "good.py"\ntime_limit = 1e300',
    }
    for name in cases:
        shutil.copy(KERAS1_GRU, tmp_path / f"{name}.h5")
    manifest = tmp_path / "models.toml"
    manifest.write_text("".join(f'[[model]]\nsource = "{name}.h5"\n{keys}\n' for name, keys in cases.items()))

    result = onnx_rnn.batch(manifest, tmp_path / "out", options=onnx_rnn.SourceOptions(allow_code=True), workers=1)
    assert {model.name: model.status for model in result.models} == {f"{name}.h5": name for name in cases}
    assert onnx_rnn.verify(tmp_path / "out" / "verified.onnx").passed
