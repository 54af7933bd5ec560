"""Co-saliency maps, masks and object-aware image distances, on Dask, into Zarr."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that `cosal --help` does not wait for NumPy, Numba or Dask.
_HOMES = {
    "CosalError": "errors",
    "Settings": "settings",
    "detect": "detection",
    "evaluate": "evaluation",
    "learn": "learning",
    "load_model": "learning",
    "open_store": "store",
    "rerank": "search.reranking",
    "rerank_run": "search.runs",
    "robust_distance": "search.pair",
    "run": "engine",
    "search_store": "search.finding",
    "update_distances": "engine.distances",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
