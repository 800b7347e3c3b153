"""Forecasts and their paths as plain data, and renderings of them."""
