"""CluSTeR: search the history for clues, then reason over them in date order."""
