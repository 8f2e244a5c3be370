"""Write a lifted graph as ONNX."""
