"""The same model in standard TensorFlow ops. It works from raw arrays, never from a Recurrence."""
