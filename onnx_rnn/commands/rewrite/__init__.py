"""`rewrite`: write a model again in standard TensorFlow ops or stock Keras layers."""
