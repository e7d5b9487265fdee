"""Predictions, and what their intervals need to know of the noise."""
