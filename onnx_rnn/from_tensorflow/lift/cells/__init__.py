"""Recognise a cell by what its ops compute, however they are arranged."""
