"""Answering questions that are put in names and dates."""
