"""Forecasters that do not walk."""
