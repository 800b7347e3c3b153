"""Keeps released import paths working. Nothing else in tkgrl imports a name through it."""
