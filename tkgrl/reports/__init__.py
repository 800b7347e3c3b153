"""Forecasts and outlooks as text, JSON, CSV, web pages and graphs."""
