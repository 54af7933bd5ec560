import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from cosal_dask.errors import CosalError
from cosal_dask.io.filesystem import LOCAL
from cosal_dask.io.images import decoding
from cosal_dask.io.loading import load, read_image, to_working_size
from cosal_dask.io.sources.base import Item
from tests.io.pictures import JPEG, difference, encoded, scene

RGB = Image.fromarray(scene())
GREY = scene()[..., 0]


def decode(data, side=None):
    picture = decoding.decode(data, side)
    return picture.rgb(side), picture.size


def load_one(tmp_path, data, name="a.jpg", side=32):
    (tmp_path / name).write_bytes(data)
    return load([Item(name, str(tmp_path / name), "")], side)


@pytest.mark.parametrize(
    ("picture", "format", "options", "tolerance"),
    [
        (RGB, "JPEG", {"quality": 95}, 2),
        (RGB, "JPEG", {"quality": 95, "progressive": True}, 2),
        (RGB, "JPEG", {"quality": 95, "keep_rgb": True}, 2),
        (RGB.convert("CMYK"), "JPEG", {"quality": 95}, 2),
        (RGB, "MPO", {"quality": 95, "save_all": True, "append_images": [RGB.rotate(90)]}, 2),
        (RGB, "PNG", {}, 0),
        (RGB.quantize(), "PNG", {}, 4),
        (RGB.convert("RGBA"), "PNG", {}, 0),
        (RGB, "WEBP", {"lossless": True}, 0),
        (RGB, "TIFF", {"compression": "tiff_lzw"}, 0),
        (RGB, "BMP", {}, 0),
        (RGB, "GIF", {"save_all": True, "append_images": [RGB.rotate(90)]}, 4),
        (RGB, "AVIF", {"quality": 90, "speed": 10}, 2),
    ],
)
def test_every_format_gives_the_clean_picture(tmp_path, picture, format, options, tolerance):
    loaded = load_one(tmp_path, encoded(picture, format, **options), "whatever_it_holds.JPG")
    assert loaded.sizes.tolist() == [[96, 160]]
    assert difference(loaded.pixels[0], to_working_size(scene(), 32)[0]) <= tolerance
    assert difference(read_image(loaded.items[0]), scene()) <= tolerance


@pytest.mark.parametrize(
    ("values", "format", "tolerance"),
    [
        (GREY, "PNG", 0),
        (GREY, "JPEG", 1),
        (GREY.astype(np.uint16) * 257, "PNG", 0),
        (GREY.astype(np.uint16) * 257, "TIFF", 0),
        (GREY.astype(np.float32) / 255, "TIFF", 0),
    ],
)
def test_grey_of_any_depth(values, format, tolerance):
    assert difference(decode(encoded(values, format))[0], np.dstack([GREY] * 3)) <= tolerance


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "CMYK"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(format, orientation):
    pillow_heif.register_heif_opener()
    stored = Image.fromarray(scene(48, 80))
    stored.getexif()[0x0112] = orientation
    shown = np.asarray(ImageOps.exif_transpose(stored))
    exif = stored.getexif().tobytes()
    if format == "CMYK":
        stored, format = stored.convert("CMYK"), "JPEG"
    data = encoded(stored, format, exif=exif, speed=10)
    for side, expected in [(None, shown), (16, to_working_size(shown, 16)[0])]:
        pixels, size = decode(data, side)
        assert size == shown.shape[:2]
        assert difference(pixels, expected) < 4


def test_damaged_exif_and_harmless_stray_bytes_do_not_cost_the_picture():
    clean = decode(JPEG)[0]
    bad_exif = JPEG[:2] + b"\xff\xe1\x00\x0cExif\0\0junk" + JPEG[2:]
    stray = JPEG.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    for data in (bad_exif, stray, JPEG + b"trailer"):
        assert difference(decode(data)[0], clean) < 0.5


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF", "palette"])
def test_colours_under_transparent_pixels_have_no_effect(format):
    results = []
    for hidden in (0, 200):
        rgba = np.dstack([scene(), np.full((96, 160), 255, np.uint8)])
        rgba[:, :70] = (hidden, 10, hidden, 0)
        if format == "palette":
            picture = Image.fromarray(rgba[..., 3] // 255, "P")
            picture.putpalette([hidden, 10, hidden, 9, 9, 9])
            data = encoded(picture, "PNG", transparency=0)
        else:
            data = encoded(rgba, format, lossless=True, exact=True)
        results.append(decode(data, 32)[0])
    assert (results[0] == results[1]).all()
    assert (results[0][:, :10] == 255).all()


@pytest.mark.parametrize("shape", [(1, 1), (40, 800), (800, 40), (333, 500), (1100, 1500)])
def test_reduced_decoding_stays_close_to_a_full_decode_and_box_filter(shape):
    y, x = np.mgrid[: shape[0], : shape[1]]
    stripes = 20 * np.sin(x * 1.3) * np.sin(y * 0.9)
    picture = (scene(*shape) + stripes[..., None]).clip(0, 255).astype(np.uint8)
    pixels, size = decode(encoded(picture, "JPEG", quality=95), 128)
    assert size == shape
    expected = Image.fromarray(picture)
    expected = expected.resize(np.minimum(expected.size, 128).tolist(), Image.Resampling.BOX)
    expected = expected.resize((128, 128), Image.Resampling.BILINEAR)
    assert difference(pixels, np.asarray(expected)) < 3


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty file"),
        (JPEG[: len(JPEG) // 2], "truncated"),
        (encoded(RGB, "JPEG", progressive=True)[:-400], "truncated"),
        (encoded(RGB, "PNG")[:900], "truncated"),
        (b"<html>Not found</html>", "not an image"),
    ],
    ids=["empty", "jpeg", "progressive", "png", "html"],
)
def test_a_bad_file_is_named_and_the_rest_is_loaded(tmp_path, data, cause):
    items = [Item(name, str(tmp_path / name), "") for name in "abc"]
    for name, content in zip("abc", [JPEG, data, encoded(scene(8, 9), "PNG")], strict=True):
        (tmp_path / name).write_bytes(content)
    loaded = load(items, 16, threads=2)
    assert [item.id for item in loaded.items] == ["a", "c"]
    assert loaded.sizes.tolist() == [[96, 160], [8, 9]]
    [skipped] = loaded.skipped
    assert (skipped.id, skipped.retry) == ("b", False)
    assert cause in skipped.cause
    with pytest.raises(CosalError, match=f"{tmp_path / 'b'}.*{cause}"):
        read_image(tmp_path / "b")


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.integers(0, 400), st.binary(max_size=2))
def test_damage_anywhere_gives_a_picture_or_a_cause(format, position, junk):
    data = encoded(scene(24, 24), format)
    try:
        pixels, _ = decode(data[:position] + junk + data[position + 1 :], 16)
    except decoding.UndecodableError as error:
        assert str(error)
    else:
        assert (pixels.shape, pixels.dtype) == ((16, 16, 3), np.uint8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    at = JPEG.index(b"\xff\xc0") + 5
    jpeg = JPEG[:at] + struct.pack(">HH", side, side) + JPEG[at + 4 :]
    png = encoded(RGB, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    for data in (jpeg, png):
        assert "250 megapixels" in load_one(tmp_path, data).skipped[0].cause


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_within_the_limit():
    at = JPEG.index(b"\xff\xc0") + 5
    header_only = JPEG[:at] + struct.pack(">HH", 12_240, 16_320) + JPEG[at + 4 : -50]
    with pytest.raises(decoding.UndecodableError, match="truncated"):
        decode(header_only, 128)


def test_heic_without_the_extra_is_tried_again_later(tmp_path, monkeypatch):
    pillow_heif.register_heif_opener()
    data = encoded(RGB, "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(decoding, "_pillow_formats", decoding._pillow_formats.__wrapped__)
    [skipped] = load_one(tmp_path, data, "a.heic").skipped
    assert skipped.retry
    assert "cosal-dask[heif]" in skipped.cause


@pytest.mark.parametrize(("failures", "is_loaded"), [(2, True), (3, False)])
def test_a_failing_read_is_retried_then_reported(tmp_path, monkeypatch, failures, is_loaded):
    outcomes = [OSError(5, "Input/output error")] * failures

    def flaky(path):
        if outcomes:
            raise outcomes.pop()
        return JPEG

    monkeypatch.setattr(LOCAL, "fetch", flaky)
    loaded = load_one(tmp_path, JPEG)
    assert len(loaded.pixels) == is_loaded
    expected = [] if is_loaded else [("cannot read: Input/output error", True)]
    assert [(skipped.cause, skipped.retry) for skipped in loaded.skipped] == expected


@pytest.mark.parametrize(
    "image",
    [
        scene() / 255,
        scene().astype(np.uint16) * 257,
        scene().astype(int),
        np.dstack([scene(), np.full((96, 160), 255, np.uint8)]),
        scene()[..., ::-1].copy()[..., ::-1],
        RGB.convert("CMYK"),
    ],
    ids=["float", "uint16", "int", "rgba", "view", "pillow"],
)
def test_arrays_of_any_kind(image):
    pixels, size = to_working_size(image, 32)
    assert size == (96, 160)
    assert (pixels == to_working_size(scene(), 32)[0]).all()


@pytest.mark.parametrize(
    "image",
    [np.zeros((3, 8, 8)), np.zeros((0, 8, 3)), scene() * 1.0, np.full((4, 4), np.nan), None],
)
def test_arrays_that_are_no_image_are_refused(image):
    with pytest.raises(CosalError, match="an image"):
        to_working_size(image, 32)


def test_a_png_is_exact_and_quiet_whatever_its_metadata(capfd):
    pixels = scene(30, 50)
    data = encoded(Image.fromarray(pixels), "PNG", icc_profile=b"not a profile")
    assert np.array_equal(decode(data)[0], pixels)
    assert capfd.readouterr().err == ""
    keyed = encoded(Image.fromarray(pixels), "PNG", transparency=tuple(pixels[0, 0].tolist()))
    assert decode(keyed)[0][0, 0].tolist() == [255, 255, 255]
