"""Write a TFLite model in TensorFlow ops. Only the ONNX file is made from these, and never the reference."""
