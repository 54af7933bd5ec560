"""Schedulers and workers that are started apart from the driver."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
import yaml
from distributed import Security

import cosal_dask as cd
from cosal_dask.cluster import executor, preflight, requests
from tests.pipeline.photos import assert_same, run, wait_for

CONFIGS = Path(__file__).parents[3] / "cluster_configs"
HTTP_ON_LOOPBACK = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def write_certificates(folder):
    security = Security.temporary()
    folder.mkdir(exist_ok=True)
    (folder / "ca.pem").write_text(security.tls_ca_file)
    (folder / "client.pem").write_text(security.tls_client_cert)
    (folder / "client.key").write_text(security.tls_client_key)


@pytest.fixture
def tls_cluster(sabotaged, tmp_path):
    """The scheduler's process, and the shipped cluster file with its address filled in."""
    write_certificates(keys := tmp_path / "certificates")
    flags = (
        *("--host", "127.0.0.1", "--protocol", "tls", *HTTP_ON_LOOPBACK),
        *("--scheduler-file", tmp_path / "scheduler.json", "--tls-ca-file", keys / "ca.pem"),
        *("--tls-cert", keys / "client.pem", "--tls-key", keys / "client.key"),
    )
    scheduler = sabotaged.python("-m", "dask", "scheduler", "--port", 0, *flags, quiet=True)
    sabotaged.python("-m", "dask", "worker", "--nthreads", 1, "--no-nanny", *flags, quiet=True)
    record = tmp_path / "scheduler.json"
    wait_for(lambda: record.exists() and record.read_text().endswith("}"))
    text = (CONFIGS / "scheduler-tls.yaml").read_text()
    address = json.loads(record.read_text())["address"]
    (file := tmp_path / "tls.yaml").write_text(
        text.replace("tls://scheduler.example.org:8786", address)
    )
    return scheduler, file


def test_a_tls_cluster_whose_scheduler_is_killed(
    held_up, store, tls_cluster, sabotaged, client, undisturbed
):
    scheduler, file = tls_cluster
    driver = sabotaged.run(held_up, store, "--cluster", file)
    sabotaged.waiting_process()
    stored = wait_for(lambda: len(cd.open_store(store)))

    write_certificates(file.with_name("certificates"))
    with pytest.raises(cd.CosalError, match=r"cannot reach tls://127.0.0.1:\d+: .*certificate"):
        run(held_up, store.with_name("other.zarr"), None, cluster=file)

    scheduler.kill()
    began = time.monotonic()
    errors = driver.communicate()[1]
    assert time.monotonic() - began < 25
    assert driver.returncode == 1
    assert errors.splitlines()[-1].startswith("cosal: the scheduler is gone")
    assert "Traceback" not in errors
    assert 0 < run(held_up, store, client).images <= 85 - stored
    assert_same(store, undisturbed(held_up))


def test_workers_that_cannot_do_the_job_and_a_frozen_scheduler(photos, tls_cluster, monkeypatch):
    scheduler, file = tls_cluster
    monkeypatch.chdir(photos.parent)
    here_only = Path("/proc/self/cwd")  # leads somewhere else in the worker

    with pytest.raises(cd.CosalError, match=r"worker tls://.*: cannot see the source: no /proc"):
        run(here_only / "photos", "out.zarr", None, cluster=file)
    with pytest.raises(cd.CosalError, match=r"worker tls://.*: cannot see the store /proc"):
        run(photos, here_only / "out.zarr", None, cluster=file)
    with monkeypatch.context() as patch:
        patch.setattr(preflight, "__version__", "9.0")
        with pytest.raises(cd.CosalError, match=r"worker tls://.*: has cosal-dask [\d.]+, not 9.0"):
            run(photos, "out.zarr", None, cluster=file)
        patch.setattr(preflight, "_PACKAGE", "not-installed")
        with pytest.raises(cd.CosalError, match=r"worker tls://.*: lacks not-installed"):
            run(photos, "out.zarr", None, cluster=file)
    assert not list(Path("out.zarr").glob("parts/*/"))

    # A worker that joins after the checks must not have its part published either.
    monkeypatch.setattr(executor, "check_workers", lambda *_: ("cpu", 1))
    with pytest.raises(cd.CosalError, match=r"a worker on .*: cannot see the store"):
        run(photos, here_only / "out.zarr", None, cluster=file)
    assert len(cd.open_store("out.zarr")) == 0

    def freeze(*_):
        scheduler.suspend()
        monkeypatch.setattr(requests, "ANSWER_SECONDS", 0.2)
        return "cpu", 1

    monkeypatch.setattr(executor, "check_workers", freeze)
    with pytest.raises(cd.CosalError, match="the scheduler did not answer"):
        run(photos, "out.zarr", None, cluster=file)


SBATCH = """#!/bin/sh
cp "$1" script-$$
setsid bash script-$$ >/dev/null 2>&1 &
touch job-$!
echo "Submitted batch job $!"
"""
SCANCEL = """#!/bin/bash
kill -KILL -- -"$1" 2>/dev/null
touch cancelled-"$1"
"""


def test_slurm_replaces_a_job_that_is_killed(held_up, store, sabotaged, undisturbed, monkeypatch):
    """Dask's own library, with an `sbatch` that runs each job's script here."""
    pytest.importorskip("dask_jobqueue")
    folder = sabotaged.folder
    for name, script in (("sbatch", SBATCH), ("scancel", SCANCEL)):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "100ms")
    config = yaml.safe_load((CONFIGS / "slurm.yaml").read_text())
    config["options"] |= {
        "scheduler_options": {"host": "127.0.0.1", "dashboard": False},
        "worker_extra_args": ["--host", "127.0.0.1", *HTTP_ON_LOOPBACK],
        "nanny": False,
    }
    (folder / "slurm.yaml").write_text(yaml.safe_dump(config))

    def named(kind):
        return {int(path.name.partition("-")[2]) for path in folder.glob(f"{kind}-*")}

    driver = sabotaged.run(held_up, store, "--cluster=slurm.yaml", "--workers=1", "--device=cpu")
    os.killpg(os.getpgid(sabotaged.waiting_process().pid), signal.SIGKILL)
    sabotaged.go()
    errors = driver.communicate()[1]
    assert driver.returncode == 0, errors
    assert_same(store, undisturbed(held_up))
    assert len(named("job")) == 2
    assert named("cancelled") == named("job")
    script = next(folder.glob("script-*")).read_text()
    for text in ("--gres=gpu:1", "--cpus-per-task=16", "-t 08:00:00", "tls://", "--tls-key"):
        assert text in script
    assert not list(folder.rglob(".dask-jobqueue*"))
