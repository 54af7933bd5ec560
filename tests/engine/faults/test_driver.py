import multiprocessing
import random
import shutil
import signal

import numpy as np

import cosal_dask as cd
from cosal_dask.store.verification import verify
from tests.engine.faults import crashing
from tests.engine.photos import add_photo, contents, make_photos, run


def complete_parts(store):
    return {path.parent for path in store.glob("parts/*/zarr.json")}


def test_a_driver_killed_at_twenty_moments(tmp_path, client, undisturbed):
    """Half of them in a first run; half in one that also replaces, prunes and compacts."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([crashing.__name__, "cosal_dask.engine.clusters"])
    photos = make_photos(tmp_path / "photos", {"a": 2, "b": 2, "c": 2, "d": 1, "e": 1})
    seeded = random.Random(0)

    def drive(start, moment, report=None):
        store = tmp_path / "out.zarr" / f"{start.name}-{moment}"
        shutil.copytree(start, store)
        arguments = (photos, store, client.scheduler.address, moment, report)
        driver = context.Process(target=crashing.drive, args=arguments)
        driver.start()
        driver.join()
        return store, driver.exitcode

    def kill_and_rerun(start, before):
        after, report = contents(undisturbed(photos)), context.SimpleQueue()
        assert drive(start, -1, report)[1] == 0
        changes, killed = report.get(), 0
        # Results may arrive together, which makes for fewer changes.
        for moment in seeded.sample(range(changes), changes):
            store, status = drive(start, moment, report)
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
