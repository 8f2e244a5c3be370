"""The public functions. Each imports TensorFlow only when it is called, and only if it needs it."""
