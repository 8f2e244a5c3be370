"""Passes make the graph smaller or faster without changing what it computes. `../cleanup.py` lists them in order.

Most are rules, which rewrite one node at a time: see `rules.py`.
"""
