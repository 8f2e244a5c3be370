"""The programs that run ONNX files, each behind the same small interface."""
