"""Measurements against the project's targets. Run each from the repository root: python -m benchmarks.NAME"""
