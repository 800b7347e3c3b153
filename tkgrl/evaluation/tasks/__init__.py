"""The questions that a forecaster can be trained and measured for."""
