"""Run a TFLite model with LiteRT, to make the reference. Nothing here sees the translation."""
