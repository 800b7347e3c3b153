"""TITer's policy for the CPU: the function of `titer/policy.py`, with a backward pass written by hand."""
