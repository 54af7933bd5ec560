"""Imported only by the process that workers are forked from."""

import gc
from importlib import import_module

gc.disable()
for module in ("cosal_dask.engine.tasks", "cosal_dask.kernels.cpu", "distributed.http.health"):
    import_module(module)
gc.freeze()  # so that collections do not copy the pages that workers share
gc.enable()
