"""Rules that make the graph cheaper without changing what it computes. `../cleanup.py` lists them in order."""
