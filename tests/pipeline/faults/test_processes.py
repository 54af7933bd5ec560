"""Whole commands on clusters of their own, whose processes are killed or made to hang."""

import asyncio
import json
import os
import signal
import ssl
import time
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pytest
from distributed import Security, connect

import cosal_dask as cd
from cosal_dask.cli import main
from tests.pipeline.photos import (
    add_photo,
    assert_same,
    contents,
    run,
    wait_for,
)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def admits_strangers(port):
    """Whether Dask answers there to a program that lacks the run's keys."""

    async def greet(address, **options):
        comm = await asyncio.wait_for(connect(address, timeout=0.3, **options), 1)
        await comm.close()

    other_keys = Security.temporary().get_connection_args("client")
    other_keys["ssl_context"].verify_mode = ssl.CERT_NONE
    for protocol, options in (("tcp", {}), ("tls", other_keys)):
        with suppress(Exception):
            asyncio.run(greet(f"{protocol}://127.0.0.1:{port}", **options))
            return True
    return False


def test_the_tests_own_cluster_would_admit_strangers(client):
    assert admits_strangers(client.cluster.scheduler.port)


def test_a_run_in_progress_then_its_worker_killed(held_up, store, sabotaged, undisturbed, capsys):
    expected = undisturbed(held_up)
    driver = sabotaged.run(held_up, store, "--workers", 2)
    worker = sabotaged.waiting_process()

    def status():
        assert main(["status", str(store), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    during = wait_for(lambda: (now := status())["runs"][0]["images"] and now)
    assert during["running"]
    assert 0 < during["runs"][0]["images"] < during["runs"][0]["images_planned"] == 85
    partial, whole = contents(store), contents(expected)
    assert partial
    assert "g6" not in partial
    np.testing.assert_equal(partial, {group: whole[group] for group in partial})
    assert main(["run", str(held_up), str(store), "--method", "cluster"]) == 1
    assert "in use by run 1" in capsys.readouterr().err

    family = [driver, *driver.children(recursive=True)]
    sockets = [socket for process in family for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    listening = {s.laddr.port for s in sockets if s.status == psutil.CONN_LISTEN}
    assert len(listening) > 3 and not any(map(admits_strangers, listening))
    link = next(line for line in driver.stderr if line.startswith("Dashboard: ")).split()[1]
    assert "Bokeh" in build_opener(ProxyHandler({})).open(link).read().decode()

    worker.kill()
    sabotaged.go()
    summary = json.loads(driver.communicate()[0])
    assert (driver.returncode, summary["workers"] > 0, summary["failed_tasks"] > 0) == (0, 1, 1)
    assert_same(store, expected)


def test_files_that_kill_or_hang_a_worker_are_isolated(photos, store, sabotaged, undisturbed):
    expected = undisturbed(photos)
    add_photo(photos / "b/kills.png")
    add_photo(photos / "d/hangs.png")
    job = photos.parent / "job.yaml"
    job.write_text("source: photos\nstore: out.zarr\nfile_timeout_seconds: 5\nworkers: 1\n")
    driver = sabotaged.run("--job", job)
    output, errors = driver.communicate()
    assert driver.returncode == 3, errors
    assert [(skip["id"], skip["cause"]) for skip in json.loads(output)["skipped"]] == [
        ("b/kills.png", "reading it kills the process (signal 9)"),
        ("d/hangs.png", "reading it took over 5 s"),
    ]
    assert_same(store, expected)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_a_stopped_driver_leaves_no_process(held_up, store, sabotaged, client, undisturbed, sent):
    driver = sabotaged.run(held_up, store, "--workers", 1)
    sabotaged.waiting_process()
    wait_for(lambda: len(cd.open_store(store)))
    family, began = driver.children(recursive=True), time.monotonic()
    # A terminal sends Ctrl-C to the workers too.
    (os.killpg if sent == signal.SIGINT else os.kill)(driver.pid, sent)
    errors = driver.communicate()[1]
    wait_for(lambda: all(map(has_ended, family)))
    assert time.monotonic() - began < 20
    state = cd.open_store(store).runs()[0]["state"]
    if sent == signal.SIGKILL:
        assert state == "crashed"
    else:
        assert (driver.returncode, state) == (1, "interrupted")
        assert errors.splitlines()[-1] == "cosal: interrupted"
    assert 0 < run(held_up, store, client).images < 85
    assert_same(store, undisturbed(held_up))


def test_a_driver_stopped_while_its_workers_start(photos, store, sabotaged):
    (sabotaged.folder / "slow.py").write_text("open('waits.png', 'w').close()")
    (sabotaged.folder / "local.yaml").write_text("workers: 1\noptions: {preload: [slow.py]}")
    driver = sabotaged.run(photos, store, "--cluster", "local.yaml")
    worker = sabotaged.waiting_process()
    driver.terminate()
    sabotaged.go()
    assert driver.communicate()[1] == "cosal: interrupted\n"
    wait_for(lambda: has_ended(worker))


LOSE_THE_GPU_ONCE = """
from pathlib import Path
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.kernels import DeviceLostError

def lose(*_):
    Path("lost").touch()
    raise DeviceLostError("an illegal memory access")

if not Path("lost").exists():
    Analyser.analyse = lose
"""

UNGUARDED_SCRIPT = """
import asyncio, os, sys
import cosal_dask as cd

async def cell():  # a notebook's cells run inside an event loop
    cluster = {"workers": 1, "options": {"preload": ["lose.py"]}}
    return cd.run(*sys.argv[1:], "fused", cluster=cluster, progress=False)

print("started", flush=True)
environment = dict(os.environ)
summary = asyncio.run(cell())
print(summary.failed_tasks, os.environ.keys() - environment)
"""


def test_a_script_without_a_main_guard_survives_a_lost_device(
    photos, store, sabotaged, undisturbed
):
    (sabotaged.folder / "lose.py").write_text(LOSE_THE_GPU_ONCE)
    (sabotaged.folder / "script.py").write_text(UNGUARDED_SCRIPT)
    output, errors = sabotaged.python("script.py", photos, store).communicate()
    assert output == "started\n1 set()\n", errors
    assert_same(store, undisturbed(photos, method="fused"))
