"""Means, contrasts and effects: functions of the coefficients that are averaged over rows."""
