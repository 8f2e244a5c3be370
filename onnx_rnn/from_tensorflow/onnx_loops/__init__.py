"""Lift a loop of an ONNX file with `lift/`, by writing its body in TensorFlow's ops."""
