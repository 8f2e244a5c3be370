"""Rules that rewrite an op which tf2onnx or ONNX Runtime gets wrong, in TensorFlow ops that they get right."""
