"""Exports on a cluster, and doing only what is not done."""

import pytest

import cosal_dask as cd
from cosal_dask.export import export, job
from tests.pipeline.conftest import client, photos, store  # noqa: F401
from tests.pipeline.photos import make_photos, run

# ruff: noqa: F811


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("[!.]*") if p.is_file()}


def times(folder):
    return {p.relative_to(folder).as_posix(): p.stat().st_mtime_ns for p in folder.glob("*/*")}


@pytest.mark.parametrize("what", ["cutouts", "coco", "yolo"])
def test_an_update_on_a_cluster_equals_a_fresh_export_here(photos, store, client, tmp_path, what):
    out = tmp_path / "out"
    run(photos, store, client)
    assert export(store, out, what, client=client).unchanged == 0
    before = times(out)
    make_photos(photos, {"f": 2})
    summary = run(photos, store, client, export={"folder": out, "what": what})
    assert summary.steps == [f"Exported 14 images to {out}; 12 were up to date"]
    assert before.items() <= times(out).items()
    export(store, tmp_path / "fresh", what)
    assert files(out) == files(tmp_path / "fresh")


def test_a_stopped_export_goes_on_and_never_trusts_other_options(
    photos, store, client, tmp_path, monkeypatch
):
    run(photos, store, client)
    monkeypatch.setattr(job, "TASK_IMAGES", 1)
    out, count = tmp_path / "out", []

    def stop_after_six():
        count.append(1)
        if len(count) > 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        export(store, out, "cutouts", progress=stop_after_six)
    assert export(store, out, "cutouts").unchanged == 5
    whole = files(out)
    (out / "b/p0x.png").unlink()
    assert export(store, out, "cutouts").unchanged == 10
    count.clear()
    with pytest.raises(KeyboardInterrupt):
        export(store, out, "cutouts", crop=True, progress=stop_after_six)
    assert export(store, out, "cutouts").unchanged == 0
    assert files(out) == whole
    assert export(store, out, "cutouts", rebuild=True).unchanged == 0


def test_an_image_that_was_left_out_is_tried_again(photos, store, client, tmp_path):
    run(photos, store, client)
    hidden = (file := next(photos.glob("a/*"))).rename(tmp_path / "away")
    assert len(export(store, tmp_path / "out", "coco").skipped) == 1
    hidden.rename(file)
    done = export(store, tmp_path / "out", "coco")
    assert (done.written, done.unchanged, done.skipped) == (12, 9, {})


def test_a_mistake_in_a_jobs_export_is_named_before_the_run(photos, store):
    with pytest.raises(cd.UsageError, match="--pad goes with"):
        cd.run(photos, store, export={"folder": "out", "pad": 0.1})
    assert not store.exists()
