"""Write a model, or its recurrent weights, for something other than ONNX."""
