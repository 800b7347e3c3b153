"""Know-Evolve: entity states that each event moves, and a point process over facts."""
