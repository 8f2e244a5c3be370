"""Read TensorFlow and Keras models. No other package imports TensorFlow or Keras."""
