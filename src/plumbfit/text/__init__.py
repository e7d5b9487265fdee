"""A model in words and figures."""
