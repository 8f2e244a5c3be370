"""A TensorFlow graph as plain data: inline its calls, freeze it, and choose its inputs and outputs."""
