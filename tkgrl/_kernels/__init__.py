"""Compiled loops, each beside a plain form that gives the same result. Only this folder imports numba."""
