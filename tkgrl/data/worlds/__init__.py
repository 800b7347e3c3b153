"""Synthetic worlds of random settings, on which PathSum is pretrained."""
