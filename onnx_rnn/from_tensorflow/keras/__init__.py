"""Load a Keras model so that it computes what the version that saved it computed."""
