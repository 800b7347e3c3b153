"""The chance of each event in a coming window: rates, their calibration, the search and the backtest."""
