"""The methods. Arrays in, arrays out: no files, no Dask, no device checks."""
