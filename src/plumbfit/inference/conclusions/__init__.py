"""Tests of a fit, and functions of its coefficients."""
