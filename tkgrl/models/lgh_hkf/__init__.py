"""LGH-HKF: a local encoder in both directions, mixed with the global history and its frequencies."""
