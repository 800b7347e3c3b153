"""Forecasts and their paths as plain data, and measurements of that evidence."""
