"""Imported only by the process that workers are forked from."""

import gc
from importlib import import_module

gc.disable()
for module in ("pipeline.worker.part", "kernels.cpu", "cluster.dashboard"):
    import_module(f"cosal_dask.{module}")
for module in ("distributed.http.health", "zarr"):
    import_module(module)
gc.freeze()  # so that collections do not copy the pages that workers share
gc.enable()
