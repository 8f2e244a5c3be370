"""Score a model on inputs with labels (`--labelled`), a few rows at a time."""
