"""Make the steps of a cell that has no ONNX node cheap. A runtime pays for each op of a body in every step."""
