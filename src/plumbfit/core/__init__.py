"""Moments, their factorisation, and objectives. Nothing here knows names or files."""
