"""Videos through the real job and out again as overlays."""

import shutil
import tracemalloc

import av
import numpy as np
import pytest

import cosal_dask as cd
from cosal_dask.cli import main
from cosal_dask.export import export, overlay
from cosal_dask.io.sources.base import Group, Item
from cosal_dask.io.video import frames as video
from cosal_dask.pipeline.tasks import PIECE_IMAGES, divide, unpack
from tests.io.pictures import listing
from tests.known_stores import known_store, photo, save, star
from tests.video.clips import film, mean_iou, write_video

FRAMES, TRUTH = film(24, shown=slice(18))
TIMES = [40 * n + 300 * (n > 11) for n in range(24)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("videos")
    write_video(home / "in/clip.mp4", FRAMES, times=TIMES, options={"crf": "12"})
    for number, frame in enumerate(FRAMES):
        save(home / f"in/frames/{number}.png", frame[:127, :125])
    save(home / "photos/a.png", photo(star()))
    cd.run(home / "in", home / "store", "fused", device="cpu", workers=1, frames=True, frame_step=2)
    return home


def read_video(path):
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    return np.array([f.to_ndarray(format="rgb24") for f in frames]), [f.time for f in frames]


def test_a_file_and_a_folder_of_frames_are_both_videos(home):
    store = cd.open_store(home / "store")
    assert store.videos == {"clip.mp4", "frames"}
    from_file = np.array([store.mask(f"clip.mp4/{n:06}") for n in range(0, 24, 2)])
    from_folder = np.array([store.mask(f"frames/{n}.png") for n in range(24)])
    for masks, truth in ((from_file, TRUTH[::2]), (from_folder, TRUTH[:, :127, :125])):
        shown = truth.any(axis=(1, 2))
        assert mean_iou(masks[shown], truth[shown]) > 0.85
        assert not masks[~shown].any()


def test_numbered_files_are_photos_unless_they_are_said_to_be_frames(home, tmp_path):
    for number, frame in enumerate(FRAMES[:12]):
        save(tmp_path / f"in/{number}.png", frame)
    shutil.copy(home / "in/clip.mp4", tmp_path / "in")
    cd.run(tmp_path / "in", tmp_path / "store", "fused", workers=1, frame_step=8)
    store, as_photos = cd.open_store(tmp_path / "store"), cd.detect(FRAMES[:12], "fused")
    assert store.videos == {"clip.mp4"}
    np.testing.assert_array_equal([store.mask(f"{n}.png") for n in range(12)], as_photos.masks)
    assert export(store, tmp_path / "out", "overlay").written == 3


def test_overlays_mark_the_object_in_order_and_on_time(home):
    for _ in range(2):
        assert main(["export", str(home / "store"), str(home / "in/out"), "--what", "overlay"]) == 0
    assert sorted(listing(home / "in")) == ["clip.mp4", "frames"]
    for name, step, times in (("clip.mp4", 2, TIMES), ("frames", 1, range(0, 960, 40))):
        drawn, seconds = read_video(home / "in/out" / name / "overlay.mp4")
        assert seconds == pytest.approx(np.array(times[::step]) / 1000)
        greener = drawn[:, :127, :125, 1].astype(int) - FRAMES[::step, :127, :125, 1] > 25
        truth = TRUTH[::step, :127, :125]
        assert mean_iou(greener[: 18 // step], truth[: 18 // step]) > 0.75
        assert greener[18 // step :].mean() < 0.005


def test_an_overlay_needs_a_video_and_spares_the_users_files(home, tmp_path):
    with pytest.raises(cd.CosalError, match="holds no video"):
        export(known_store(home / "photos", tmp_path / "store"), tmp_path / "out", "overlay")
    mine = write_video(tmp_path / "out/frames/overlay.mp4", FRAMES[:2])
    with pytest.raises(cd.CosalError, match="cosal did not write it"):
        export(home / "store", tmp_path / "out", "overlay")
    assert len(read_video(mine)[0]) == 2
    with pytest.raises(cd.CosalError, match=r"clip\.mp4 exists and cosal did not write it"):
        export(home / "store", home / "in", "masks")


def test_threads_do_not_make_an_export_seek(home, tmp_path, monkeypatch):
    moved = shutil.copytree(home / "in", tmp_path / "moved")
    starts, start = [], video._Player._start
    monkeypatch.setattr(video._Player, "_start", lambda *a: (starts.append(a), start(*a)))
    monkeypatch.setattr(video, "_RECENT_PIXELS", 1)  # as with very large frames
    assert (
        export(home / "store", tmp_path / "out", "overlay", source=moved, threads=8).written == 36
    )
    assert len(starts) == 1


def test_an_hour_of_video_is_divided_into_tasks_of_bounded_size():
    items = tuple(Item(f"a.mp4/{n:06}", "a.mp4", "1", n) for n in range(60 * 60 * 30))
    works = [unpack(work)[1:3] for _, _, work in divide(Group("a.mp4", items, video=True), 1)]
    assert [item.frame for own, _ in works for item in own] == list(range(len(items)))
    assert max(len(own) + len(sample) for own, sample in works) <= PIECE_IMAGES + 48
    numbers = np.array([item.frame for item in works[0][1]])
    assert (numbers[1::2] - numbers[::2] == 1).all()
    assert numbers[-1] > 0.9 * len(items)


def test_an_overlay_is_written_without_keeping_its_frames(tmp_path):
    overlay.write_video(tmp_path / "warm.mp4", [(FRAMES[0], None)])
    tracemalloc.start()
    overlay.write_video(tmp_path / "long.mp4", ((FRAMES[0].copy(), None) for _ in range(500)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * FRAMES[0].nbytes
    assert len(read_video(tmp_path / "long.mp4")[1]) == 500
