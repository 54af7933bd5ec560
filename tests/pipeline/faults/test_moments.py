"""SIGKILL at seeded moments, then a rerun."""

import itertools
import json
import random
import shutil
import signal

import numpy as np
import pytest
from distributed import Client

import cosal_dask as cd
from cosal_dask.pipeline import compute
from cosal_dask.store.verification import verify
from tests.pipeline.faults import crashing
from tests.pipeline.photos import add_photo, assert_same, contents, make_photos, run, wait_for


def complete_parts(store):
    return {path.parent for path in store.glob("parts/*/zarr.json")}


def test_a_driver_killed_at_twenty_moments(tmp_path, client, undisturbed):
    """Half of them in a first run; half in one that also replaces, prunes and compacts."""
    photos = make_photos(tmp_path / "photos", {"a": 2, "b": 2, "c": 2, "d": 1, "e": 1})
    seeded, report, address = random.Random(0), tmp_path / "changes", client.scheduler.address

    def drive(start, moment):
        store = tmp_path / "out.zarr" / f"{start.name}-{moment}"
        shutil.copytree(start, store)
        driver = crashing.start(crashing.drive, photos, store, address, moment, report)
        driver.join()
        return store, driver.exitcode

    def kill_and_rerun(start, before):
        after = contents(undisturbed(photos))
        assert drive(start, -1)[1] == 0
        changes, killed = int(report.read_text()), 0
        # Results may arrive together, which makes for fewer changes.
        for moment in seeded.sample(range(changes), changes):
            store, status = drive(start, moment)
            if status == 0:
                continue
            assert status == -signal.SIGKILL
            held = contents(store) if (store / "zarr.json").exists() else {}
            for group, arrays in held.items():
                versions = [known[group]["maps"] for known in (before, after) if group in known]
                assert any(np.array_equal(arrays["maps"], maps) for maps in versions)
            written = len(
                complete_parts(store) - {store / "parts" / p.name for p in complete_parts(start)}
            )
            summary = run(photos, store, client, **crashing.OPTIONS)
            # Each task was one group, and none that had written its part is repeated.
            assert summary.images <= 2 * max(due(before, after) - written, 0)
            np.testing.assert_equal(contents(store), after)
            assert not verify(store).faults
            assert all(r["state"] != "running" for r in cd.open_store(store).runs())
            if (killed := killed + 1) == 10:
                return
        raise AssertionError("too few moments")

    def due(before, after):
        return sum(g not in before or len(before[g]["ids"]) != len(after[g]["ids"]) for g in after)

    (empty := tmp_path / "empty").mkdir()
    kill_and_rerun(empty, {})

    yesterday = undisturbed(photos)
    for group in "ab":
        next(photos.glob(f"{group}/*")).unlink()
    add_photo(photos / "f/new.png")
    shutil.rmtree(photos / "e")
    kill_and_rerun(yesterday, contents(yesterday))


def test_a_scheduler_killed_at_twenty_moments(tmp_path, client, undisturbed, monkeypatch):
    """Each just before one of the driver's requests, from the checks to the last results."""
    photos = make_photos(tmp_path / "photos", dict.fromkeys("abcdefghijkl", 1))
    expected = undisturbed(photos)
    monkeypatch.setitem(compute.MOST_IMAGES, "cpu", 1)

    for moment in random.Random(0).sample(range(1, 21), 20):
        store, record = tmp_path / f"{moment}.zarr", tmp_path / f"{moment}.json"
        scheduler = crashing.start(crashing.serve, str(record), False)
        wait_for(lambda: record.exists() and record.read_text().endswith("}"))  # noqa: B023
        worker = crashing.start(crashing.serve, str(record), True)
        try:
            with Client(scheduler_file=record, set_as_default=False) as doomed:
                doomed.wait_for_workers(1)
                kill_before_request(moment, doomed, scheduler)
                with pytest.raises(cd.CosalError, match="the scheduler is gone"):
                    run(photos, store, doomed)
        finally:
            for process in (scheduler, worker):
                process.kill()
                process.join()
        written = len(complete_parts(store))
        assert run(photos, store, client).images == 12 - written
        assert_same(store, expected)


def kill_before_request(number, client, scheduler):
    requests = itertools.count(1)

    def counted(request):
        def call(*arguments, **options):
            if next(requests) == number:
                scheduler.kill()
                scheduler.join()
            return request(*arguments, **options)

        return call

    for name in ("nthreads", "run", "run_on_scheduler", "submit", "gather"):
        setattr(client, name, counted(getattr(client, name)))


KILL_AT_A_MOMENT = """
import itertools, os, random, signal, sys

life = len([name for name in os.listdir() if name.startswith("killed-")])
moment, events = random.Random(life).randrange(200), itertools.count()

def count(event, arguments):
    if event in ("open", "os.mkdir", "os.rename") and {folder!r} in str(arguments[0]):
        if next(events) == moment and life < 20:
            os.symlink("nothing", f"killed-{{life}}")
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
"""


def test_a_worker_killed_at_twenty_moments(tmp_path, store, sabotaged, client, undisturbed):
    """All in one run, while it reads photos or writes parts."""
    photos = make_photos(tmp_path / "photos", {f"g{number}": 4 for number in range(80)})
    (sabotaged.folder / "kill.py").write_text(KILL_AT_A_MOMENT.format(folder=str(tmp_path)))
    (sabotaged.folder / "local.yaml").write_text("workers: 1\noptions: {preload: [kill.py]}")
    output, errors = sabotaged.run(photos, store, "--cluster", "local.yaml").communicate()
    assert len(list(sabotaged.folder.glob("killed-*"))) == 20, errors
    # A group that is unlucky three times running is left for the next run.
    assert run(photos, store, client).images == json.loads(output)["images_skipped"] < 40
    assert_same(store, undisturbed(photos))
