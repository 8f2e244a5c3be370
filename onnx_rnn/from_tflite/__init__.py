"""Read TFLite (LiteRT) files. They are translated into TensorFlow ops for lifting, and run by LiteRT itself."""
