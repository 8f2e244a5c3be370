"""An encoder or a step is used only with the model that it came from, and never replaces a file of the user's."""

import onnx
import pytest

import onnx_rnn
from onnx_rnn.edge.decoder import part_paths
from tests.helpers.commands import said
from tests.helpers.conversion import convert
from tests.helpers.translators import translator


def assert_not_used(path, message):
    report = onnx_rnn.verify(path)
    assert report.status == "unverified" and message in report.failure
    for name in (path, path.with_suffix("")):
        with pytest.raises(ValueError, match="--decoder"):
            onnx_rnn.Decoder(name)


@pytest.mark.slow
def test_parts_that_are_older_than_the_model_are_not_used(translated):
    converted = convert(translator(cell="GRU"), translated.parent)
    assert converted.decoder_paths == () and "not both made from this" in said(converted, "warning")
    assert_not_used(translated, "not both made from this")
    convert(translator(cell="GRU"), translated.parent, decoder="target")
    assert onnx_rnn.verify(translated).passed


@pytest.mark.slow
def test_parts_of_two_conversions_are_not_mixed(translated):
    step = onnx.load(path := part_paths(translated)[1])
    step.metadata_props[0].value = step.metadata_props[0].value.replace('"model_sha256":"', '"model_sha256":"0')
    onnx.save(step, path)
    assert_not_used(translated, "not both made from this")


@pytest.mark.slow
def test_a_part_that_is_lost_or_damaged_is_reported(translated):
    encoder, step = part_paths(translated)
    step.unlink()
    assert_not_used(translated, "missing, damaged")
    for path in (encoder, step):
        path.write_text("a pointer to a large file")
    assert "are not checked" in said(onnx_rnn.verify(translated), "warning")


@pytest.mark.parametrize("name", ["model.encoder.onnx", "model.unverified.step.onnx"])
def test_a_file_of_the_users_is_not_replaced(name, translation, tmp_path):
    (tmp_path / name).write_bytes(own := translation[1].path.read_bytes())
    with pytest.raises(onnx_rnn.RefusedError, match="was not written by --decoder"):
        convert(translation[0], tmp_path, decoder="target")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [own]
