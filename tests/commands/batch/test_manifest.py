"""A manifest gives each model its own options, and a bad one is refused."""

import pytest

from onnx_rnn import RefusedError, SourceOptions
from onnx_rnn.commands.batch.jobs import Settings
from onnx_rnn.commands.batch.manifest import plan_manifest
from tests.helpers.paths import write_files

MANIFEST = """
[defaults]
opset = 15
[[model]]
source = "a/m.h5"
allow_code = true
[[model]]
source = "../ckpt"
output = "speech/small"
outputs = ["logits"]
shape = { x = [1, "time", 8] }
time-limit = 5
opset = 16
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_gives_each_model_its_options(tmp_path, encoding):
    (tmp_path / "m.toml").write_text(MANIFEST, encoding, newline="\r\n")
    first, second = plan_manifest(
        tmp_path / "m.toml", tmp_path, Settings(seed=3, options=SourceOptions(allow_code=True))
    )
    assert (first.source, first.output, second.output) == (tmp_path / "a/m.h5", "a/m.onnx", "speech/small.onnx")
    assert first.settings == Settings(seed=3, opset=15, options=SourceOptions(allow_code=True))
    options = SourceOptions(outputs=["logits"], shape={"x": [1, "time", 8]})
    assert second.settings == Settings(seed=3, opset=16, time_limit=5, options=options)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('output = "../m.onnx"', "outside the output folder"),
        ('output = "/m.onnx"', "outside the output folder"),
        ('custom_objects = "x.py"', "asks to run code"),
        ("allow_code = true", "asks to run code"),
        ('ouputs = ["y"]', "Did you mean 'outputs'"),
        ('outputs = "y"', "wrong value for 'outputs'"),
        ("time_limit = nan", "must be positive"),
        ("shape = { x = [0] }", "positive sizes"),
        ('[[model]]\nsource = "n.h5"\noutput = "M.onnx"', "Two models"),
        ("[[model]]\nseed = 1", "Model 2 has no source"),
        ("seed = ", "not valid TOML.*line 3"),
        pytest.param("set = " + "[" * 5000, "not valid TOML", id="deep"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, lines, message):
    write_files(tmp_path, {"m.toml": f'[[model]]\nsource = "m.h5"\n{lines}\n'})
    with pytest.raises(RefusedError, match=message):
        plan_manifest(tmp_path / "m.toml", tmp_path, Settings())
