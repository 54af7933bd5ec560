"""Faults of the storage and of single tasks, on a cluster in this process."""

import errno
import json
import logging
import re
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import s3fs
from distributed import Future, Status
from moto.moto_server.werkzeug_app import DomainDispatcherApplication

import cosal_dask as cd
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.cluster import executor
from cosal_dask.io.sources import folder as folders
from cosal_dask.pipeline import compute, plan
from cosal_dask.pipeline.config import make_job
from cosal_dask.pipeline.run import run_job
from cosal_dask.search import update_tasks
from cosal_dask.store.verification import verify
from tests.pipeline.photos import add_photo, assert_same, contents, make_photos, run, wait_for
from tests.s3 import s3_bucket  # noqa: F401


@pytest.mark.parametrize("full_at", ["parts", "log", "index"])
def test_a_full_disk(photos, store, client, undisturbed, monkeypatch, full_at):
    expected, write, room = undisturbed(photos), Path.write_bytes, [True]

    def write_what_fits(path, content):
        if path.is_relative_to(store / full_at) and b"pieces" in content:
            room[0] = room[0] and len(cd.open_store(store)) == 0
        if path.is_relative_to(store / "index") and path.parent.name == "group":
            room[0] = False
        if room[0]:
            return write(path, content)
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setitem(compute.MOST_IMAGES, "cpu", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_what_fits)
        with pytest.raises(cd.CosalError, match=r"cannot write to the store .*No space left"):
            run(photos, store, client)
        wait_for(lambda: not any(client.run(lambda dask_worker: dask_worker.active_keys).values()))
    kept, whole = contents(store), contents(expected)
    assert kept
    np.testing.assert_equal(kept, {group: whole[group] for group in kept})
    assert not list(store.rglob("*.partial"))
    assert run(photos, store, client).groups_unchanged == len(kept)
    assert_same(store, expected)


def test_s3_to_s3_through_an_outage(photos, client, undisturbed, s3_bucket, monkeypatch):  # noqa: F811
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    system, store = s3fs.S3FileSystem(), f"{s3_bucket}/photos/out.zarr"
    system.put(str(photos), f"{s3_bucket}/photos", recursive=True)
    serve, outages, refused = DomainDispatcherApplication.__call__, {}, []

    def serve_or_refuse(server, request, respond):
        for method, text in (("GET", ".png"), ("PUT", "/maps/")):
            if request["REQUEST_METHOD"] == method and text in request["PATH_INFO"]:
                outages.setdefault(method, time.monotonic() + 2)
        if time.monotonic() > max(outages.values(), default=0):
            return serve(server, request, respond)
        refused.append(request["REQUEST_METHOD"])
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        respond("503 Service Unavailable", [("Content-Length", "0")])
        return []

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", serve_or_refuse)
    summary = run(f"{s3_bucket}/photos", store, client)
    assert (summary.exit_status, summary.images) == (0, 12)
    assert {"GET", "PUT"} <= set(refused)
    assert_same(store, undisturbed(photos))
    assert run(f"{s3_bucket}/photos", store, client).images_unchanged == 12
    written = b"".join(system.cat(store, recursive=True, on_error="omit").values())
    assert b"dummy-" not in written + json.dumps(summary.to_json()).encode()


def test_a_task_run_twice_at_once(photos, store, client, undisturbed, monkeypatch):
    expected, submit, twins = undisturbed(photos), client.submit, []

    def submit_twice(task, key):
        first, second = client.nthreads()
        twins.append(submit(task, key=f"twin-{key}", workers=[second]))
        return submit(task, key=key, workers=[first])

    monkeypatch.setattr(client, "submit", submit_twice)
    run(photos, store, client)
    client.gather(twins)
    assert len(list(store.glob("parts/*/zarr.json"))) == 2
    assert_same(store, expected)
    assert run(photos, store, client, prune=True, keep_hours=0).parts_freed == 1
    assert not verify(store).faults


@pytest.fixture
def analysis_fails_for(monkeypatch):
    """Add group sizes to the set."""
    sizes, analyse = set(), Analyser.analyse

    def analyse_or_fail(analyser, groups, *rest):
        if sizes & set(map(len, groups)):
            raise ValueError("no luck")
        return analyse(analyser, groups, *rest)

    monkeypatch.setattr(Analyser, "analyse", analyse_or_fail)
    return sizes


def test_a_group_that_cannot_be_analysed_is_set_aside(
    photos, store, client, undisturbed, analysis_fails_for
):
    others = undisturbed(photos)
    make_photos(photos, {"c odd": 4})
    analysis_fails_for.add(4)
    summary = run(photos, store, client)
    assert (summary.exit_status, summary.images, len(summary.skipped)) == (3, 12, 4)
    assert summary.skipped[0]["cause"] == "its group failed: ValueError: no luck"
    assert_same(store, others)
    analysis_fails_for.clear()
    assert run(photos, store, client).images == 4
    assert cd.open_store(store).skipped == {}


def test_a_fault_of_every_group_ends_the_run(
    photos, store, client, analysis_fails_for, monkeypatch
):
    analysis_fails_for.update({2, 3})
    with pytest.raises(cd.CosalError, match=r"every group failed.*no luck"):
        run(photos, store, client)
    monkeypatch.setattr(compute, "HOPELESS_GROUPS", 2)
    with pytest.raises(cd.CosalError, match=r"2 groups in a row failed.*no luck"):
        run(photos, store, client)
    assert "no luck" in cd.open_store(store).runs()[-1]["error"]


@contextmanager
def paused(client):
    def set_status(status, dask_worker):
        dask_worker.status = status

    client.run(set_status, Status.paused)
    try:
        wait_for(lambda: not client.cluster.scheduler.running)
        yield
    finally:
        client.run(set_status, Status.running)


def test_workers_that_have_paused_end_the_run(photos, store, client):
    job = {"source": photos, "store": store, "method": "cluster", "cluster": {"wait_seconds": 0.1}}
    with paused(client), pytest.raises(cd.CosalError, match=r"no running workers for 0\.1 s"):
        run_job(make_job(**job), client, progress=False)


def test_workers_that_have_paused_end_the_distances_too(photos, store, client):
    run(photos, store, client)
    with paused(client), pytest.raises(cd.CosalError, match=r"no running workers for 0\.1 s"):
        cd.update_distances(store, client=client, cluster=cd.Cluster(wait_seconds=0.1))


def test_a_task_that_never_ends_ends_the_job(photos, store, client, monkeypatch):
    run(photos, store, client)
    released = threading.Event()
    monkeypatch.setattr(update_tasks._Lister, "write_band", lambda *_: released.wait())
    monkeypatch.setattr(executor, "STALL_SECONDS", 1)
    with pytest.raises(cd.CosalError, match="no task has ended for 1 s"):
        cd.update_distances(store, client=client)
    released.set()


def test_a_lost_callback_only_costs_a_moment(photos, store, client, monkeypatch):
    monkeypatch.setattr(Future, "add_done_callback", lambda *_: None)
    assert run(photos, store, client, distances=True).distances["images"] == 12


def test_a_listing_that_hangs_ends_the_run_and_deletes_nothing(photos, store, client, monkeypatch):
    run(photos, store, client)
    scan, mounted = folders._Folders._scan, threading.Event()

    def scan_or_hang(source, folder):
        if folder.prefix == "e/":
            monkeypatch.setattr(plan, "STALL_SECONDS", 0)
            mounted.wait()
        return scan(source, folder)

    monkeypatch.setattr(folders._Folders, "_scan", scan_or_hang)
    monkeypatch.setattr(folders, "SHARE_SECONDS", 0)
    add_photo(photos / "a/new.png")
    summary = run(photos, store, client, prune=True, force=True)
    mounted.set()
    assert (summary.exit_status, summary.images) == (3, 4)
    assert summary.listing_errors[0]["folder"] == "what follows d"
    assert cd.open_store(store).groups == list("abcde")


def test_a_url_keeps_its_secret(photos, store, client, s3_bucket, capfd, caplog):  # noqa: F811
    caplog.set_level(logging.INFO)
    system = s3fs.S3FileSystem()
    system.put(str(photos / "a"), f"{s3_bucket}/a", recursive=True)
    paths = [*system.find(s3_bucket), f"{s3_bucket}/a/gone.png"]
    signed = [system.sign(path) for path in paths]
    (manifest := photos / "list.csv").write_text("path,group\n" + ",a\n".join([*signed, ""]))
    summary = run(manifest, store, client)
    assert (summary.images, len(summary.skipped)) == (3, 1)
    written = [path.read_bytes() for path in store.rglob("zarr.json")]
    stored = cd.open_store(store)
    said = [
        *capfd.readouterr(),
        caplog.text,
        summary.to_json(),
        stored.ids,
        stored.skipped,
        written,
    ]
    assert "dummy-key" in signed[0]
    assert not re.search("dummy-|Signature", str(said))
    with pytest.raises(cd.CosalError) as refusal:
        run(photos, s3_bucket.replace("//", "//dummy-key:dummy-secret@"), client)
    assert "dummy-" not in str(refusal.value)
