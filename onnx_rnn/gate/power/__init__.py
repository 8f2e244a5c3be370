"""Measure the gate's own power: whether a small change to each weight tensor would have been noticed."""
