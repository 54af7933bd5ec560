"""Imported by the process that `crashing` forks from, so that no fork has to load the kernels."""

import cosal_dask as cd
from cosal_dask.analysis.synthetic import disc_scenes
from cosal_dask.cluster import connect as clusters  # noqa: F401
from cosal_dask.cluster import (
    dashboard,  # noqa: F401
    executor,  # noqa: F401
    preflight,  # noqa: F401
)
from tests.pipeline.faults import crashing  # noqa: F401

cd.detect(list(disc_scenes(1, 32, 0)[0]), method="cluster").distances  # noqa: B018
