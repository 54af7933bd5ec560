from fractions import Fraction

import av
import fsspec
import numpy as np
import pytest

from cosal_dask.errors import CosalError
from cosal_dask.io.loading import load, read_image
from cosal_dask.io.sources.choice import open_source
from cosal_dask.io.video import containers
from cosal_dask.io.video.frames import time_order
from tests.s3 import s3_bucket  # noqa: F401
from tests.video.clips import counter, number_on, write_video

COUNT = 90
OPEN_GOP = {"options": {"x264-params": "keyint=10:open-gop=1:scenecut=0:b-adapt=0"}}
FAST_START = {"container_options": {"movflags": "faststart"}}
KINDS = {
    "plain.mp4": {},
    "open-gop.mp4": OPEN_GOP,
    "open-gop.mkv": OPEN_GOP,
    "one-keyframe.mov": {"options": {"g": "999", "sc_threshold": "0"}},
    "fragmented.mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.MOV": {"codec": "libx265", "options": {"x265-params": "keyint=10:log-level=none"}},
    "variable-rate.mp4": {"times": [t * 10 + t // 7 * 333 for t in range(COUNT)]},
    "variable-rate.webm": {"codec": "libvpx", "times": [t * t + t for t in range(COUNT)]},
    "h264.avi": {},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "mjpeg.avi": {"codec": "mjpeg"},
    "camcorder.mts": {"format": "mpegts"},
    "dvd.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "old.wmv": {"codec": "wmv2"},
    "old.flv": {"codec": "flv"},
}


def only_group(source, **options):
    [group] = open_source(source, **options).groups()
    return group


def numbers(items, threads=None):
    loaded = load(items, 64, threads)
    assert not loaded.skipped
    return [number_on(pixels) for pixels in loaded.pixels]


@pytest.mark.parametrize("name", KINDS)
def test_any_frame_of_any_format_is_the_one_its_id_names(tmp_path, name):
    write_video(tmp_path / "day" / name, counter(COUNT), **KINDS[name])
    group = only_group(tmp_path)
    assert (group.name, group.video) == (f"day/{name}", True)
    assert [item.id for item in group.items] == [f"day/{name}/{n:06}" for n in range(COUNT)]
    assert numbers(group.items, threads=3) == list(range(COUNT))
    for start in range(0, COUNT, 3):
        assert numbers(group.items[start : start + 3]) == [start, start + 1, start + 2]
    source = open_source(tmp_path)
    for number in (80, 2, 89, 41):
        assert number_on(read_image(source.find(group.items[number].id))) == number


@pytest.mark.parametrize("name", ["plain.mp4", "open-gop.mkv", "mpeg4.avi", "camcorder.mts"])
def test_listing_decodes_nothing_and_a_late_chunk_little(tmp_path, monkeypatch, name):
    write_video(tmp_path / name, counter(250), **KINDS[name])
    decoded, frames = [], containers.Container.frames
    monkeypatch.setattr(
        containers.Container, "frames", lambda *a: (decoded.append(f) or f for f in frames(*a))
    )
    group = only_group(tmp_path)
    assert not decoded
    assert numbers(group.items[230:240]) == list(range(230, 240))
    assert len(decoded) < 45


def test_frames_trimmed_by_an_edit_list_are_not_listed(tmp_path):
    path = write_video(tmp_path / "a.mp4", counter(60), times=[40 * (t - 14) for t in range(60)])
    with av.open(str(path)) as played:
        expected = [number_on(frame.to_ndarray(format="rgb24")) for frame in played.decode()]
    assert expected == list(range(14, 60))
    items = only_group(tmp_path).items
    assert numbers(items) == expected
    assert numbers(items[40:]) == expected[40:]


def test_frame_step_keeps_the_frames_own_numbers(tmp_path):
    group = only_group(write_video(tmp_path / "a.mp4", counter(COUNT)), frame_step=40)
    assert [item.id for item in group.items] == ["a.mp4/000000", "a.mp4/000040", "a.mp4/000080"]
    assert numbers(group.items) == [0, 40, 80]


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_as_a_player_shows_them(tmp_path, turns, mirrored):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255

    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    [item] = only_group(write_video(tmp_path / "a.mp4", [stored], prepare=prepare)).items
    shown = np.rot90(stored, turns)[:, :: -1 if mirrored else 1]
    assert np.array_equal(read_image(item) > 127, shown > 127)
    assert load([item], 16).sizes.tolist() == [list(shown.shape[:2])]


def test_pixels_that_are_not_square_are_widened(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    [item] = only_group(write_video(tmp_path / "a.mp4", counter(1), prepare=prepare)).items
    assert read_image(item).shape == (32, 96, 3)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", FAST_START), ("a.mkv", {})])
def test_a_truncated_video_gives_what_it_has_and_says_so(tmp_path, name, options):
    path = write_video(tmp_path / name, counter(250), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    loaded = load(only_group(tmp_path).items, 64)
    assert 60 < len(loaded.items) < 200
    assert [number_on(pixels) for pixels in loaded.pixels[:60]] == list(range(60))
    [skipped] = loaded.skipped
    assert (skipped.id, skipped.retry) == (name, False)
    assert "breaks off" in skipped.cause


def test_a_damaged_frame_is_skipped_and_the_rest_keep_their_numbers(tmp_path):
    path = write_video(tmp_path / "a.mp4", counter(40), options={"g": "1"})
    with av.open(str(path)) as container, path.open("r+b") as file:
        entry = container.streams.video[0].index_entries[20]
        file.seek(entry.pos)
        file.write(b"\xff" * entry.size)
    loaded = load(only_group(tmp_path).items, 64)
    assert [(s.id, s.cause) for s in loaded.skipped] == [("a.mp4/000020", "damaged frame")]
    assert [number_on(p) for p in loaded.pixels] == [item.frame for item in loaded.items]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty file"),
        (b"not a film" * 99, "not a video"),
        (b"ffconcat version 1.0\nfile real.bin\n", "not a video"),
    ],
)
def test_a_file_that_is_no_video_is_named(tmp_path, content, cause):
    write_video(tmp_path / "real.bin", counter(3), format="mp4")
    (tmp_path / "a.mp4").write_bytes(content)
    [skipped] = load(only_group(tmp_path).items, 64).skipped
    assert (skipped.id, skipped.retry) == ("a.mp4", False)
    assert cause in skipped.cause
    with pytest.raises(CosalError, match=r"a\.mp4"):
        read_image(open_source(tmp_path).find("a.mp4/000001"))


def test_a_video_that_could_not_be_listed_is_tried_again(tmp_path):
    (tmp_path / "a.mp4").symlink_to(tmp_path / "volume.bin")
    items = only_group(tmp_path).items
    assert [skipped.retry for skipped in load(items, 64).skipped] == [True]
    write_video(tmp_path / "volume.bin", counter(3), format="mp4")
    assert [skipped.retry for skipped in load(items, 64).skipped] == [True]
    assert numbers(only_group(tmp_path).items) == [0, 1, 2]


def test_a_manifest_can_name_videos(tmp_path):
    for name in "ab":
        write_video(tmp_path / f"{name}.mp4", counter(3))
    (tmp_path / "list.csv").write_text("path,group,id\nb.mp4,dog,late\na.mp4,dog,early\n")
    group = only_group(tmp_path / "list.csv", frame_step=2)
    ids = ["early/000000", "early/000002", "late/000000", "late/000002"]
    assert (group.video, [item.id for item in group.items]) == (True, ids)
    assert number_on(read_image(open_source(tmp_path / "list.csv").find("late/000002"))) == 2


def test_videos_on_object_storage(tmp_path, s3_bucket):  # noqa: F811
    with fsspec.open(f"{s3_bucket}/films/a.mp4", "wb") as file:
        file.write(write_video(tmp_path / "a.mp4", counter(COUNT)).read_bytes())
    assert numbers(only_group(f"{s3_bucket}/films").items[50:]) == list(range(50, COUNT))
    lone = open_source(f"{s3_bucket}/films/a.mp4")
    assert number_on(read_image(lone.find("a.mp4/000077"))) == 77


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["f1.png", "f10.png", "f2.png"], [0, 2, 1]),
        (["9-59.jpg", "10-00.jpg", "9-58.jpg"], [2, 0, 1]),
        (["cat1.jpg", "dog2.jpg"], [0, 1]),
    ],
)
def test_numbers_in_names_give_the_order_of_frames(names, order):
    assert time_order(names).tolist() == order


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    def name_it(stream):
        stream.container.metadata["comment"] = stream.metadata["title"] = "cafe noir"

    path = write_video(tmp_path / "a.mkv", counter(3), prepare=name_it)
    path.write_bytes(path.read_bytes().replace(b"cafe noir", b"caf\xe9 noir"))
    (group,) = open_source(tmp_path).groups()
    assert len(load(group.items, 32).items) == 3
