"""FTAG: forecasting a relation from one example, by how alike two pairs of entities are."""
