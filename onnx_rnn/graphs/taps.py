"""Marks through which a graph shows the output of each recurrence. Each prefix is followed by the recurrence's name."""

HIDDEN = "hidden:"
"""[time, batch, size], in the order in which the steps ran."""
REAL = "real:"
"""[time, batch], in the same order: which steps were not padding. Absent where all are real."""
