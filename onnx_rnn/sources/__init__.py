"""Recognise a file by its content, vet it, and load it as the version that wrote it would."""
