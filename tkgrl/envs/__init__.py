"""The batched walk core and its Gymnasium faces."""
