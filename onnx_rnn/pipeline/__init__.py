"""The steps that need TensorFlow, from a source to a reference and to an ONNX model."""
