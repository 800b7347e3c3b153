"""The run folder, and the `Run` that is opened from it."""
