"""One job's problem becomes that job's outcome."""

import shutil
import zipfile

from onnx_rnn.commands.batch.attempt import attempt
from onnx_rnn.commands.batch.jobs import Settings
from onnx_rnn.commands.batch.planning import plan_folder
from tests.helpers.paths import KERAS1_GRU


def test_a_name_that_is_too_long_and_a_hollow_keras_file_are_refused(tmp_path):
    shutil.copy(KERAS1_GRU, tmp_path / f"{'n' * 250}.h5")
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("metadata.json", "{}")
    jobs, _ = plan_folder(tmp_path, tmp_path, Settings())
    assert [attempt(job).status for job in jobs] == ["refused", "refused"]
