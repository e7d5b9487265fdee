"""Fitting, and all that a fitted model can say and do."""
