"""How many rows each group will have in a window, and how much of an amount. See docs/totals.md."""
