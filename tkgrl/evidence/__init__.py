"""Forecasts and their paths as plain data, and the renderings of them."""
