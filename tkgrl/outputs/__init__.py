"""Forecasts as text, JSON, CSV, a web page and graphs."""
