"""RE-GCN: entity and relation states evolved over the latest snapshots."""
