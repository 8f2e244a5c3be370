"""Write and improve ONNX graphs: recurrent nodes, masks, directions and clean-up passes."""
