"""The inputs that a model is tested on: generated ones, and the user's own."""
