"""Folders, manifests and object storage in; groups of decoded images out."""

from cosal_dask.collection.items import Group, Item, ListingError, Skipped, Source
from cosal_dask.collection.loading import Loaded, load, read_image, to_working_size
from cosal_dask.collection.sources import open_source
from cosal_dask.collection.urls import describe_error, redact
from cosal_dask.collection.video import time_order

__all__ = [
    "Group",
    "Item",
    "ListingError",
    "Loaded",
    "Skipped",
    "Source",
    "describe_error",
    "load",
    "open_source",
    "read_image",
    "redact",
    "time_order",
    "to_working_size",
]
