"""`verify`: check one ONNX file or many, against their references and against the models that they replace."""
