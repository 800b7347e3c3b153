"""Forecasters that do not walk: baselines and critics."""
