"""A model outside Python: its file, SQL, and scored tables."""
