"""Read an ONNX file, and run it."""
