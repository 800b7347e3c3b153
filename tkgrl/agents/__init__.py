"""Forecasters that walk the graph."""
