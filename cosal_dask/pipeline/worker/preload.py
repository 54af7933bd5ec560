"""Imported only by the process that workers are forked from."""

import gc
from importlib import import_module

from cosal_dask.host.imports import import_zarr, start_kernels

gc.disable()
import_zarr()
start_kernels()
for module in ("pipeline.worker.part", "cluster.dashboard"):
    import_module(f"cosal_dask.{module}")
import_module("distributed.http.health")
gc.freeze()  # so that collections do not copy the pages that workers share
gc.enable()
