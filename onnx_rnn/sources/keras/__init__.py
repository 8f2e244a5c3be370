"""Keras models of every generation."""
