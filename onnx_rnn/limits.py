"""Bounds on what a file may ask of us. Each is far above any real model."""

from __future__ import annotations

from onnx_rnn.errors import RefusedError

CONFIG_BYTES = 64 << 20
CONFIG_DEPTH = 200
CALL_DEPTH = 64
GRAPH_NODES = 2_000_000
ARCHIVE_MEMBERS = 10_000
EXPANSION_FACTOR = 1000
"""How many times larger than its stored form something may be ..."""
EXPANSION_FREE_BYTES = 256 << 20
"""... once it is larger than this."""


def check_array(what: str, declared_bytes: int, stored_bytes: int) -> None:
    """Refuse data that claims to be vastly larger than the bytes that hold it."""
    if declared_bytes > max(EXPANSION_FREE_BYTES, stored_bytes * EXPANSION_FACTOR):
        raise RefusedError(
            f"{what} declares {declared_bytes:,} bytes but stores {stored_bytes:,}, which exceeds the limit on "
            "expansion. The file is damaged or hostile; get a fresh copy from its author."
        )
