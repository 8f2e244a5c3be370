"""Compare an ONNX file with a reference. Nothing here needs TensorFlow."""
