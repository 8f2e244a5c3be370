import errno

import pytest

from onnx_rnn import RefusedError
from onnx_rnn.commands.batch.locking import sole_use_of


def test_a_second_batch_is_refused_and_leaves_the_files_of_the_first_alone(tmp_path):
    staging = tmp_path / ".onnx-rnn-busy"
    with sole_use_of(tmp_path, []):
        staging.mkdir()
        with pytest.raises(RefusedError, match="Another batch"), sole_use_of(tmp_path, []):
            pass
        assert staging.exists()
    assert not staging.exists()
    with sole_use_of(tmp_path, []):
        pass


@pytest.mark.parametrize("cause", [errno.ENOLCK, errno.ENOSYS])
def test_a_disk_without_locks_can_be_used(tmp_path, monkeypatch, cause):
    def flock(*arguments):
        raise OSError(cause, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    with sole_use_of(tmp_path, []):
        (tmp_path / ".onnx-rnn-left").mkdir()
    assert [path.name for path in tmp_path.iterdir()] == [".batch"]
