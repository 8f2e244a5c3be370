"""Tell a TFLite file by its content. This needs neither LiteRT nor TensorFlow."""

from __future__ import annotations

import os

from onnx_rnn.core.options import as_path


def is_tflite(given: object) -> bool:
    if (path := as_path(given)) is None or not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            return file.read(8)[4:] == b"TFL3"
    except OSError:
        return False
