"""Rows and columns of numbers, as the user holds them."""
