"""Check an ONNX file against a reference. Nothing here needs TensorFlow."""
