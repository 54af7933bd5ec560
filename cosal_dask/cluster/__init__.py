"""Dask clusters, and the one executor that feeds them. Only this package imports distributed."""
