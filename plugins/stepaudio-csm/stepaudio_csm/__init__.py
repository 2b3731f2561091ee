"""Sesame's CSM, and its descendants in transformers' format, as stepaudio models."""
