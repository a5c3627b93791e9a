"""`map_chunks`, which runs a function on each chunk of a Dask tensor."""
