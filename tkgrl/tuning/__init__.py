"""Searching a model's settings on validation."""
