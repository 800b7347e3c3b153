"""Torch layers and indexing that several networks share."""
