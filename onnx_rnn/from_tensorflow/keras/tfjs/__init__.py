"""Load a TensorFlow.js layers model as a Keras model that computes what TensorFlow.js does."""
