"""Read an ONNX file as a source, for `inspect`, `weights` and `compare`. Needs no TensorFlow."""
