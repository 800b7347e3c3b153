"""The time-sorted fact index, and the views through which models read it."""
