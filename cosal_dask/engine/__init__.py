"""Plans, tasks, clusters and progress: the only code that imports distributed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cosal_dask.engine.driver import run, run_job
    from cosal_dask.engine.job import Job, make_cluster, make_job
    from cosal_dask.engine.summary import Summary

__all__ = ["Job", "Summary", "make_cluster", "make_job", "run", "run_job"]


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that `forking` can be imported before anything slow."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "driver" if name.startswith("run") else "summary" if name == "Summary" else "job"
    return getattr(import_module(f"{__name__}.{home}"), name)
