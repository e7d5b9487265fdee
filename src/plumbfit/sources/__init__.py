"""Tables, files and Dask to batches: every row once, and every column read one way."""
