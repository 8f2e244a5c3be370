"""TensorFlow graphs as plain data: flat, frozen and pruned, whatever file they came from."""
