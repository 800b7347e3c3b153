"""Answering questions that are put in names and dates, with the evidence for each answer."""
