"""What the commands need from a model, whatever its format. Each `from_...` package implements this."""
