"""Which files `convert` writes, and which it never touches."""

import errno
import json
import shutil

import numpy as np
import pytest

import onnx_rnn
from onnx_rnn import RefusedError, SourceOptions
from onnx_rnn.onnx_file.vetting import vet_model
from onnx_rnn.recurrence import layouts
from tests.helpers.commands import cli
from tests.helpers.conversion import convert
from tests.helpers.paths import CASES, FROZEN, KERAS1_GRU, contents


def test_a_path_that_onnx_cannot_name_is_refused(tmp_path):
    with pytest.raises(RefusedError, match="not named in UTF-8"):
        onnx_rnn.convert(FROZEN, tmp_path / "caf\udce9" / "m.onnx", options=SourceOptions(outputs=["y"]))
    with pytest.raises(RefusedError, match="not in UTF-8"):
        vet_model(None, tmp_path / "caf\udce9.onnx")


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), RefusedError), (KeyboardInterrupt, KeyboardInterrupt)],
)
@pytest.mark.slow
def test_a_full_disk_or_ctrl_c_leaves_earlier_outputs_intact(tmp_path, monkeypatch, failure, raised):
    def fail(*arguments, **keywords):
        raise failure

    options = SourceOptions(outputs=["y"])
    onnx_rnn.convert(FROZEN, tmp_path / "m.onnx", options=options)
    before = contents(tmp_path)
    for step in ("numpy.lib.format.write_array", "os.fsync"):
        with monkeypatch.context() as patch, pytest.raises(raised):
            patch.setattr(step, fail)
            onnx_rnn.convert(FROZEN, tmp_path / "m.onnx", options=options, opset=15, seed=1)
        assert contents(tmp_path) == before


@pytest.mark.slow
def test_the_default_name_is_the_sources_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("convert", KERAS1_GRU, "--json")
    assert json.loads(result.stdout)["exit_status"] == result.exit_code == 0
    assert set(contents(tmp_path)) == {"keras1_gru.onnx", "keras1_gru.reference.npz"}
    assert onnx_rnn.verify("keras1_gru.onnx").passed


def test_a_failed_conversion_replaces_nothing(tmp_path, monkeypatch):
    convert(KERAS1_GRU, tmp_path)
    before = contents(tmp_path)
    monkeypatch.setitem(layouts.ONNX, "GRU", layouts.ONNX["GRU"][::-1])
    with pytest.raises(onnx_rnn.DriftError) as raised:
        convert(KERAS1_GRU, tmp_path)
    assert raised.value.conversion.path == tmp_path / "model.unverified.onnx"
    assert {name: content for name, content in contents(tmp_path).items() if "unverified" not in name} == before
    assert not onnx_rnn.verify(tmp_path / "model.unverified.onnx").passed


def test_a_users_reference_is_verified_against_and_kept(tmp_path):
    case, reference = CASES / "keras" / "k22_cudnn_stack", tmp_path / "model.reference.npz"
    shutil.copyfile(case / "samples" / "0.npz", reference)
    before = reference.read_bytes()
    assert convert(case / "model.h5", tmp_path).report.passed
    assert reference.read_bytes() == before

    with np.load(reference) as arrays:
        wrong = {name: array + 0.01 * name.startswith("out/") for name, array in arrays.items()}
    np.savez(reference, **wrong)
    assert cli("convert", case / "model.h5", "-o", tmp_path / "model.onnx").exit_code == 1


def test_the_source_is_never_overwritten(tmp_path):
    source = shutil.copyfile(KERAS1_GRU, tmp_path / "model.onnx")
    assert cli("convert", source, "-o", source).exit_code == 2
    assert contents(tmp_path) == {"model.onnx": KERAS1_GRU.read_bytes()}


@pytest.mark.parametrize(
    ("source", "name"), [(KERAS1_GRU, "m" * 243), ("m" * 300, "m"), (KERAS1_GRU, "d" * 300 + "/m")]
)
def test_a_name_that_is_too_long_is_refused(tmp_path, source, name):
    assert cli("convert", source, "-o", tmp_path / f"{name}.onnx").exit_code == 2
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("command", "endings"),
    [("convert", ["onnx", "reference.npz"]), ("record", ["reference.npz"]), ("weights", ["weights.npz"])],
)
def test_a_final_slash_means_a_folder(tmp_path, without_gpu, command, endings):
    assert cli(command, KERAS1_GRU, "-o", f"{tmp_path}/new/").exit_code == 0
    assert set(contents(tmp_path / "new")) == {f"keras1_gru.{ending}" for ending in endings}
