"""Datasets: their names, dates and files, and the index through which models read their facts."""
