"""Read TensorFlow and Keras models. No other package imports TensorFlow or Keras."""

import os

# oneDNN's own allocator never gives memory back, so it would hold twice the weights long after the original has run.
os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
