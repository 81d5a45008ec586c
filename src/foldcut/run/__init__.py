"""The pipeline from sources to results, in this process, in worker processes or on a Dask cluster."""
