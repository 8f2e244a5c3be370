"""Recognise what the user gave by its content, check that it is safe, and pair it with its weights."""
