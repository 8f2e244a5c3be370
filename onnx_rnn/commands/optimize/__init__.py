"""`optimize`: make an ONNX file smaller or faster, within a budget for drift."""
