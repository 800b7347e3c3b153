"""Checks for leaks that a forecaster's author can run."""
