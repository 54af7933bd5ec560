import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cosal_dask import CosalError, open_store
from cosal_dask.store.commit import claim, runs
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.files import Files
from tests.s3 import s3_bucket  # noqa: F401
from tests.store.made_up import RECIPE, add, assert_holds, write_part, writing


@pytest.fixture(params=["local", "s3"])
def location(request, tmp_path):
    return tmp_path if request.param == "local" else request.getfixturevalue("s3_bucket") + "/out"


def start(location):
    return StoreWriter(Files(location), RECIPE, "/photos")


def test_a_store_in_use_is_refused_until_it_is_released(tmp_path):
    with writing(tmp_path):
        with pytest.raises(CosalError, match=f"in use by run 1 .process {os.getpid()} on"):
            start(tmp_path)
        assert [run["state"] for run in open_store(tmp_path).runs()] == ["running"]
    add(tmp_path, {"a": 1})
    assert [run["state"] for run in open_store(tmp_path).runs()] == ["finished", "finished"]


def test_of_runs_that_start_together_one_gets_the_store(location):
    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(start, location) for _ in range(4)]
    (winner,) = (attempt.result() for attempt in attempts if not attempt.exception())
    winner.claim.release("finished")
    assert all("in use" in str(a.exception()) for a in attempts if a.exception())


def test_a_dead_process_on_this_host_loses_its_claim_at_once(tmp_path):
    script = (
        "import os, sys; from tests.store.made_up import *;"
        "StoreWriter(Files(sys.argv[1]), RECIPE, ''); os._exit(0)"
    )
    subprocess.run(
        [sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2], check=True
    )
    assert open_store(tmp_path).runs()[0]["state"] == "crashed"
    add(tmp_path, {"a": 1})
    assert [run["state"] for run in open_store(tmp_path).runs()] == ["crashed", "finished"]


def test_a_silent_run_elsewhere_is_taken_over_after_its_lease_and_fenced(location, monkeypatch):
    monkeypatch.setattr(claim, "HEARTBEAT_SECONDS", 3600)
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "elsewhere")
        silent = start(location)
    silent.publish(write_part(silent, {"a": 1}))
    with pytest.raises(CosalError, match=r"on elsewhere.*claim ends in \d+ s"):
        start(location)

    monkeypatch.setattr(runs, "LEASE_SECONDS", 0)
    add(location, {"b": 2}, version=2)
    add(location, {"c": 1}, version=2)
    with pytest.raises(CosalError, match="in use by another run"):
        silent.publish(write_part(silent, {"b": 3}))
    with pytest.raises(CosalError, match="in use by another run"):
        silent.tidy(0)
    silent.claim.release("failed")
    assert_holds(open_store(location), {"a": (1, 1), "b": (2, 2), "c": (1, 2)})


def refuse(*_):
    raise PermissionError


def test_claims_work_without_hard_links(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "hardlink_to", refuse)
    add(tmp_path, {"a": 1})
    with pytest.raises(FileExistsError):
        Files(tmp_path).create("zarr.json", b"")
    assert_holds(open_store(tmp_path), {"a": (1, 1)})


def test_without_hard_links_only_one_of_two_creators_succeeds(tmp_path, monkeypatch):
    files, rename, rivals = Files(tmp_path), Path.rename, []

    def rename_after_a_rival(draft, target):
        if not rivals:
            rivals.append(1)
            with pytest.raises(FileExistsError):
                files.create("log/1/entry", b"second")
        return rename(draft, target)

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    monkeypatch.setattr(Path, "rename", rename_after_a_rival)
    files.create("log/1/entry", b"first")
    assert rivals and (files.names("log/1"), files.read("log/1/entry")) == (["entry"], b"first")

    (left := tmp_path / "log/2/entry.0.partial").mkdir(parents=True)
    with pytest.raises(FileExistsError):
        files.create("log/2/entry", b"too soon")
    os.utime(left, (0, 0))
    files.create("log/2/entry", b"after a crash")
    assert files.read("log/2/entry") == b"after a crash"
