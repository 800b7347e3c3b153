"""What RE-GCN and LGH-HKF share: states that evolve over the latest snapshots, and their decoder."""
