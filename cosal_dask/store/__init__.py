"""The Zarr format: the only code that knows it. docs/store.md describes it."""

from cosal_dask.store.blocks import Block, NotInStoreError
from cosal_dask.store.reader import Store, open_store

__all__ = ["Block", "NotInStoreError", "Store", "open_store"]
