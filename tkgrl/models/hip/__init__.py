"""HIP: structural, temporal and repetitive scores, and a rollout of the snapshots not yet observed."""
