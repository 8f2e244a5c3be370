"""Look at the recurrent layers inside an ONNX model, since its outputs alone can hide a fault."""
