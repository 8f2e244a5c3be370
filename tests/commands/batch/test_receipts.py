import json
import os
from dataclasses import replace

import pytest

from onnx_rnn.commands.batch.jobs import Job, Settings
from onnx_rnn.commands.batch.outcomes import Outcome
from onnx_rnn.commands.batch.receipts import settle
from onnx_rnn.core.notes import Note
from onnx_rnn.onnx_file.metadata import Layer

NAME = os.fsdecode(b"caf\xe9.json")
OUTCOME = Outcome(NAME, "verified", layers=[Layer("gru", "GRU", "GRU", "gru")], notes=[Note("info", NAME)])


class CountingWorker:
    calls = 0

    def convert(self, job):
        self.calls += 1
        return Outcome.from_json(OUTCOME.to_json().encode())


@pytest.fixture
def job(tmp_path):
    (tmp_path / "m.json").write_text('{"class_name": "Model"}')
    return Job(NAME, tmp_path / "m.json", tmp_path, "m.onnx", Settings())


def test_an_outcome_is_remembered_whole_even_with_a_name_that_is_not_utf8(job):
    worker = CountingWorker()
    assert [settle(job, worker), settle(job, worker)] == [OUTCOME, replace(OUTCOME, unchanged=True)]
    assert worker.calls == 1


def test_a_receipt_with_only_the_first_release_s_keys_still_counts(job):
    worker = CountingWorker()
    settle(job, worker)
    (path,) = (job.folder / ".batch").glob("*.json")
    receipt = json.loads(path.read_text())
    keys = "name status message output source_format producer evidence max_error layers notes seconds peak_memory_bytes"
    receipt["outcome"] = {key: receipt["outcome"][key] for key in [*keys.split(), "unchanged"]}
    path.write_text(json.dumps(receipt | {"version": 1}))
    assert (settle(job, worker), worker.calls) == (replace(OUTCOME, unchanged=True), 1)


@pytest.mark.parametrize(
    "damage",
    [{"status": "fine"}, {"seconds": "long"}, {"layers": [{"name": 1}]}, {"notes": [{"kind": "rumour", "text": ""}]}],
)
def test_a_damaged_receipt_means_converting_again(job, damage):
    worker = CountingWorker()
    settle(job, worker)
    (path,) = (job.folder / ".batch").glob("*.json")
    receipt = json.loads(path.read_text())
    receipt["outcome"] |= damage
    path.write_text(json.dumps(receipt))
    assert (settle(job, worker), worker.calls) == (OUTCOME, 2)
