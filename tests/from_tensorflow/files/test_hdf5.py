"""An HDF5 file that is damaged or points to another file is refused."""

import h5py

from tests.helpers.commands import assert_refused

KERNEL = "model_weights/dense/dense/kernel:0"


def test_a_weight_in_another_file_is_refused(h5):
    with h5py.File(h5, "r+") as file:
        del file[KERNEL]
        file[KERNEL] = h5py.ExternalLink("other.h5", "/kernel")
    assert_refused(h5, "external link")


def test_a_truncated_file_is_refused(h5):
    h5.write_bytes(h5.read_bytes()[:5000])
    assert_refused(h5, "truncated")
