"""Rules that make the graph cheaper without changing what it computes. `export/cleanup.py` gives their order."""
