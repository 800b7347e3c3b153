"""Protocols, ranks and metrics: one evaluator for every model."""
