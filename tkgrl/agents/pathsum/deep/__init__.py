"""PathSum beyond two hops: a walk of any depth, in which all that stand on one entity are one state."""
