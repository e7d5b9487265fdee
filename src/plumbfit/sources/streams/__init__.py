"""Rows that arrive in batches: from Arrow streams, databases, records and JSON Lines."""
