"""Helpers that know nothing of graphs: errors, limits, settings, files, tensors, devices and processes."""
