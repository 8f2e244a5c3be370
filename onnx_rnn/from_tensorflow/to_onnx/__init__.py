"""Convert every op that is not a recurrence, through tf2onnx and handlers of our own."""
