"""Precision on demand: fits from rounded products, where those are provably enough."""
