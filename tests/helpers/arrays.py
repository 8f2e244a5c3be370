"""Seeded random arrays, and the comparison of results at the gate's default tolerance."""

import numpy as np


def values(*shape):
    """Normally distributed input data."""
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def weights(*shape, seed=None):
    """Weights that are small enough to keep gates unsaturated. The same shape and seed give the same array."""
    random = np.random.default_rng(shape if seed is None else [seed, *shape])
    return random.uniform(-0.6, 0.6, shape).astype(np.float32)


def padded_sequences(seed=0, steps=6, features=3):
    """Five rows: complete, right-padded, left-padded, with holes, and empty."""
    time = np.arange(steps)
    real = np.stack([time >= 0, time < steps - 2, time >= 2, time % 2 == 1, time < 0])
    return np.where(real[..., None], np.random.default_rng(seed).normal(size=(5, steps, features)), 0).astype("float32")


def every_mask(steps, vocabulary):
    """Token ids with one row for each possible pattern of padding."""
    real = (np.arange(2**steps)[:, None] >> np.arange(steps)) & 1
    return (real * np.random.default_rng(2).integers(1, vocabulary, real.shape)).astype(np.int32)


def assert_close(actual, expected, atol=1e-5):
    """Two arrays have the same shape, hold no NaN, and agree within the tolerance."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=atol, equal_nan=False)


def assert_all_close(actual, expected, atol=1e-5):
    """`assert_close` for each pair of two equally long lists."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, atol)


SEQUENCES = values(2, 6, 3)
"""Two sequences of six steps and three features, which fit most models that the tests build."""
