"""PathSum's features: decayed counts of past facts, grouped in several ways."""
