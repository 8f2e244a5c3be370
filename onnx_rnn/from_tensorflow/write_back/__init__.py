"""Write a model as a SavedModel or a Keras file, for `rewrite`."""
