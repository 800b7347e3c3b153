"""RL algorithms: how a policy is updated from the walks that it takes. One file each."""
