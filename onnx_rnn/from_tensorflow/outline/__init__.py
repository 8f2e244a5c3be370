"""Describe a model from its file alone, for `inspect`, even if it cannot be converted yet."""
