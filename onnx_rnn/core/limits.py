"""Limits on the size and depth of what a file may hold. Each is far above any real model."""

from __future__ import annotations

import zipfile
from pathlib import Path

from onnx_rnn.core.errors import RefusedError
from onnx_rnn.core.refusals import DamagedError

CONFIG_BYTES = 64 << 20
CONFIG_DEPTH = 200
MANIFEST_BYTES = 16 << 20
SCRIPT_BYTES = 256 << 20
VOCABULARY_BYTES = 256 << 20
CSV_BYTES = 32 << 20
PROTO_BYTES = 2 << 30
INPUT_ELEMENTS = 1 << 26
"""In one input of an ONNX file that is probed. A free size counts as 1."""
CALL_DEPTH = 64
GRAPH_NODES = 2_000_000
ARCHIVE_MEMBERS = 10_000
ARCHIVE_DEPTH = 64
PICKLE_OPCODES = 5_000_000
PICKLE_NAME = 200
BYTECODE_BYTES = 256 << 10
"""Of one Lambda function, with everything that it refers to twice written out twice."""
BYTECODE_DEPTH = 40
BYTECODE_WORK = 1_000_000
"""For one call of a Lambda function. A simple instruction counts 1, and an operation on tensors about 200."""
BYTECODE_ELEMENTS = 1 << 26
"""In one array that a Lambda function computes. A free size counts as 1."""
EXPANSION_FACTOR = 1000
"""How many times larger than its stored form something may be ..."""
EXPANSION_FREE_BYTES = 256 << 20
"""... once it is larger than this."""


def check_array(what: str, declared_bytes: int, stored_bytes: int) -> None:
    """Refuse data that claims to be vastly larger than the bytes that hold it."""
    if declared_bytes > max(EXPANSION_FREE_BYTES, stored_bytes * EXPANSION_FACTOR):
        raise DamagedError(
            f"{what} declares {declared_bytes:,} bytes but stores {stored_bytes:,}, which exceeds the limit on "
            "expansion. The file is damaged or hostile; get a fresh copy from its author."
        )


def check_zip_member(archive: Path, member: zipfile.ZipInfo) -> None:
    """Refuse an encrypted member, and a bzip2 or LZMA one, which Python would expand with no limit on its size."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
        raise RefusedError(
            f"'{member.filename}' in '{archive}' is encrypted, damaged or compressed by an unusual method. "
            "Pack it again as an ordinary zip archive."
        )
