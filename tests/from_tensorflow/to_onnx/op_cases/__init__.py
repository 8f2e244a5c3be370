"""The table that `test_ops.py` runs: for each allowed op, inputs and attributes on which to compare it."""
