"""Let a model take its input in chunks, with its state passed in and out."""
