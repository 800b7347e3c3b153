"""Training, and the run folder that it leaves."""
