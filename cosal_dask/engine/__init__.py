"""Plans, tasks, clusters and progress: the only code that imports distributed."""

from cosal_dask.engine.driver import run, run_job
from cosal_dask.engine.job import Job, make_cluster, make_job
from cosal_dask.engine.summary import Summary

__all__ = ["Job", "Summary", "make_cluster", "make_job", "run", "run_job"]
