"""Find a model's recurrent layers in anything that holds them: a source, an ONNX file, or weights alone."""
