"""Datasets: their names, dates and files."""
