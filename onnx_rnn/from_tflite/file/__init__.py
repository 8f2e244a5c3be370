"""Read a TFLite file, vet it, and choose the part to convert. Both readings of the model share this."""
