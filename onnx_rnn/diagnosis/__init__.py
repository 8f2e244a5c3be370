"""Say what a model holds, and where two models part."""
