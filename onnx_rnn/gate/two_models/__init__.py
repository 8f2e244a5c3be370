"""Run two models on the same probes, for `compare` and `rewrite`."""
