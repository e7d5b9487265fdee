"""Absorbed effects, on sums that add.

With D the effects' indicators and Z the columns, the moments within the effects are
ZᵀZ − Sᵀ(DᵀD)⁺S, where S = DᵀZ holds each level's sums and DᵀD follows from the cells that occur.
"""
