import logging

import dask
import pytest
from distributed import Client, LocalCluster

from tests.pipeline.photos import make_photos, run


@pytest.fixture(scope="session")
def client():
    """A real scheduler and two workers, on threads of this process so that they start at once."""
    quiet = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "10s",
    }
    with dask.config.set(quiet):
        cluster = LocalCluster(
            name="cosal",
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            processes=False,
            n_workers=2,
            threads_per_worker=1,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def photos(tmp_path):
    return make_photos(tmp_path / "photos", {"a": 3, "b": 2, "c": 3, "d": 2, "e": 2})


@pytest.fixture
def store(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def undisturbed(client, tmp_path_factory):
    """Runs a source into a fresh store, to compare another with."""

    def compute(source, **options):
        location = tmp_path_factory.mktemp("undisturbed")
        run(source, location, client, **options)
        return location

    return compute
