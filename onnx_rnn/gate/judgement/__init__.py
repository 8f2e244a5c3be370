"""Decide whether results agree, and tell rounding from a defect."""
