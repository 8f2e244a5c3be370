"""Layers that are wired in a way that Keras cannot resolve are refused."""

import json

import pytest

from onnx_rnn import RefusedError
from tests.helpers.internals import read_source
from tests.helpers.keras_models import classifier_configuration
from tests.helpers.paths import CLASSIFIER


@pytest.mark.parametrize("wiring", [["summary", 1, 0, {}], ["label", 0, 0, {}]], ids=["no such call", "cycle"])
def test_layers_that_keras_would_wait_on_for_ever_are_refused(tmp_path, wiring):
    config = classifier_configuration()
    config["config"]["layers"][-1]["inbound_nodes"] = [[wiring]]
    (tmp_path / "m.json").write_text(json.dumps(config))
    with pytest.raises(RefusedError, match="form a cycle"):
        read_source(tmp_path / "m.json", weights=CLASSIFIER)
