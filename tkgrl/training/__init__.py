"""Training: the plan of a run and the loop that carries it out; tuning, pretraining and checks for leaks."""
