"""Deployment: streaming, smaller weights and timing. Nothing here needs TensorFlow."""
