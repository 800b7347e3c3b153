"""Unconditional chances of events in a window: rates, calibration, the search and the backtest."""
