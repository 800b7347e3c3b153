"""Training: the plan of a run, and the loop that carries it out."""
