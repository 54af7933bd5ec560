import errno
import os
from unittest import mock

import pytest

from cosal_dask.errors import CosalError
from cosal_dask.io import outputs
from cosal_dask.io.filesystem import version_of
from cosal_dask.io.loading import load, read_image
from cosal_dask.io.sources.choice import open_source
from tests.io.pictures import encoded, listing, plant, scene


def test_each_folder_with_images_is_a_group(tmp_path):
    plant(
        tmp_path, "top.JPG", "dogs/a.png", "dogs/a.jpg", "dogs/pups/é 犬.jpeg", "x.jpg/007/b.webp"
    )
    assert listing(tmp_path) == {
        ".": ["top.JPG"],
        "dogs": ["dogs/a.jpg", "dogs/a.png"],
        "dogs/pups": ["dogs/pups/é 犬.jpeg"],
        "x.jpg/007": ["x.jpg/007/b.webp"],
    }


def test_clutter_is_ignored(tmp_path):
    plant(tmp_path, "g/a.jpg", "g/._a.jpg", "g/.DS_Store", "g/Thumbs.db", "g/notes.txt")
    plant(tmp_path, "__MACOSX/g/a.jpg", ".git/a.jpg", "g/@eaDir/a.jpg/thumb.jpg")
    (tmp_path / "empty").mkdir()
    assert listing(tmp_path) == {"g": ["g/a.jpg"]}


def test_links_are_followed_and_loops_end(tmp_path):
    plant(tmp_path, "source/a/1.jpg", "source/b/2.jpg", "outside/3.jpg")
    source = tmp_path / "source"
    for link, target in {
        "a/up": "..",
        "a/far_up": "../..",
        "a/to_b": "../b",
        "b/to_a": "../a",
        "b/4.jpg": "../../outside/3.jpg",
        "out": "../outside",
        "self": "self",
    }.items():
        (source / link).symlink_to(target)
    opened = open_source(source)
    assert {group.name: len(group.items) for group in opened.groups()} == {
        "a": 1,
        "a/to_b": 2,
        "b": 2,
        "b/to_a": 1,
        "out": 1,
    }
    assert not opened.errors


def test_a_folder_that_cannot_be_listed_is_reported(tmp_path, monkeypatch):
    plant(tmp_path, "a/1.jpg", "b/1.jpg", "c/1.jpg")
    (tmp_path / "volume").symlink_to("not-mounted")
    scandir = os.scandir

    def refusing(path):
        if path.endswith(f"b{os.sep}"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    source = open_source(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing)
        assert [group.name for group in source.groups()] == ["a", "c"]
    causes = {error.folder: error.cause for error in source.errors}
    assert causes == {"b": "Permission denied", "volume": "no such file"}


def test_a_dead_link_or_a_pipe_is_skipped_by_name(tmp_path):
    (plant(tmp_path, "a.jpg") / "dead.jpg").symlink_to("nothing")
    os.mkfifo(tmp_path / "pipe.jpg")
    [group] = open_source(tmp_path).groups()
    skipped = load(group.items, 8).skipped
    assert [(s.id, s.retry) for s in skipped] == [("dead.jpg", True), ("pipe.jpg", False)]


def test_a_name_that_is_not_utf8_gets_a_printable_id(tmp_path):
    plant(tmp_path, os.fsdecode(b"caf\xe9/\xff.jpg"))
    assert listing(tmp_path) == {"caf\\xe9": ["caf\\xe9/\\xff.jpg"]}
    assert read_image(open_source(tmp_path).find("caf\\xe9/\\xff.jpg")).shape == (96, 160, 3)


def test_a_name_and_its_escaped_spelling_get_two_ids(tmp_path):
    names = [os.fsdecode(b"\xe9"), "\\xe9", "\\x5cxe9", "a\\b"]
    files = [f"{folder}/{name}.jpg" for folder in names for name in names]
    source = open_source(plant(tmp_path, *files))
    groups = list(source.groups())
    assert len({group.name for group in groups}) == len(names)
    found = {item.id: source.find(item.id).location for group in groups for item in group.items}
    assert sorted(found.values()) == sorted(str(tmp_path / file) for file in files)
    assert "a\\b/a\\b.jpg" in found


def test_files_left_out_are_counted_by_extension(tmp_path):
    plant(tmp_path, "g/a.jpg", "g/download", "g/a.PSD", "g/b.psd", "x.d/notes.txt", "g/v.mp4")
    plant(tmp_path, "g/.DS_Store", "g/Thumbs.db", ".git/HEAD", "__MACOSX/a.psd", "report.html")
    plant(tmp_path, "s.zarr/zarr.json", "s.zarr/parts/c.0", "out/coco.json")
    outputs.mark_folder(tmp_path / "out")
    source = open_source(tmp_path, exclude=[tmp_path / "report.html"])
    for _ in range(2):
        list(source.groups())
        assert source.left_out == {"": 1, ".psd": 2, ".txt": 1}


def test_a_passing_failure_does_not_hide_a_local_version(tmp_path, monkeypatch):
    path = str(plant(tmp_path, "a.jpg") / "a.jpg")
    answers = [os.stat(path), OSError(errno.EIO, "Input/output error")]  # noqa: PTH116
    expected = version_of(path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", mock.Mock(side_effect=answers[::-1]))
        found = version_of(path)
    assert found == expected


def test_stores_and_our_own_pictures_are_not_input(tmp_path):
    plant(tmp_path, "g/a.jpg", "new.zarr/x.jpg", "old.zarr/zarr.json", "old.zarr/p/x.jpg")
    plant(tmp_path, "out/g/users_own.png")
    outputs.mark_folder(tmp_path / "out")
    (tmp_path / "out/g/a.png").write_bytes(outputs.sign_png(encoded(scene(), "PNG")))
    assert listing(tmp_path, exclude=[tmp_path / "new.zarr"]) == {
        "g": ["g/a.jpg"],
        "out/g": ["out/g/users_own.png"],
    }
    assert listing(tmp_path / "out/g") == {".": ["users_own.png"]}


def test_listing_streams(tmp_path):
    groups = open_source(plant(tmp_path, "a/1.jpg", "b/1.jpg")).groups()
    assert next(groups).name == "a"
    plant(tmp_path, "b/2.jpg")
    assert len(next(groups).items) == 2


def test_the_stamp_follows_size_and_time(tmp_path):
    def version():
        return next(open_source(tmp_path).groups()).items[0].version

    path = plant(tmp_path, "a.jpg") / "a.jpg"
    versions = [version(), version()]
    os.utime(path, ns=(5, 5))
    versions.append(version())
    path.write_bytes(b"other")
    os.utime(path, ns=(5, 5))
    assert versions[0] == versions[1]
    assert len({*versions, version()}) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [("empty", "no images found"), ("gone", "does not exist"), ("a.jpg", "neither a folder")],
)
def test_a_source_without_images_is_refused(tmp_path, name, message):
    plant(tmp_path, "empty/notes.txt", "a.jpg")
    with pytest.raises(CosalError, match=message):
        listing(tmp_path / name)
