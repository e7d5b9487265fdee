"""Work on threads and on Dask, merged in a fixed order."""
