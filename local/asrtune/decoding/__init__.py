"""Decoding audio to text, with a model of any family."""
