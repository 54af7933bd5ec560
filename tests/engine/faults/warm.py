"""Imported by the process that `crashing` forks from, so that no fork has to load the kernels."""

import cosal_dask as cd
from cosal_dask.engine import clusters, dashboard, dispatch, preflight  # noqa: F401
from cosal_dask.synthetic import disc_scenes
from tests.engine.faults import crashing  # noqa: F401

cd.detect(list(disc_scenes(1, 32, 0)[0]), method="cluster").distances  # noqa: B018
