"""Deployment: streaming, decoding, smaller weights and timing. Nothing here needs TensorFlow."""
