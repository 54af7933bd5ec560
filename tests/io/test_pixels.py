"""Unusual files give the colours that a viewer shows."""

import io
import itertools
import struct
import subprocess
import sys

import av
import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from cosal_dask.errors import UndecodableError
from cosal_dask.export import export
from cosal_dask.io.images import decoding
from cosal_dask.io.images.decoding import decode
from cosal_dask.io.loading import read_image, to_working_size
from cosal_dask.io.sources.base import Item
from tests.io.pictures import (
    DISC,
    JPEG,
    difference,
    disc,
    encoded,
    icc_profile,
    linear_profile,
    listing,
    scene,
)
from tests.known_stores import known_store

GREY, COLOUR = disc(220, 40), disc((220, 170, 60), (40, 60, 90))
TURNED = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, photometric="rgb" if values.ndim == 3 else None, **options)
    return file.getvalue()


def png(values):
    return cv2.imencode(".png", values[..., ::-1] if values.ndim == 3 else values)[1].tobytes()


def as_rgb(values):
    return np.broadcast_to(np.atleast_3d(values), (*values.shape[:2], 3))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("write", [tiff, png])
def test_few_bits_in_sixteen_are_as_bright_as_eight(write, clean, bits):
    values = np.rint(clean / 255 * (2**bits - 1)).astype(np.uint16)
    values[0, 0] = 65535  # a hot pixel
    assert difference(decode(write(values)).rgb(), as_rgb(clean)) < 0.5
    assert difference(to_working_size(values, 32)[0], to_working_size(clean, 32)[0]) < 0.5


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("odd", [1.01, 900, np.inf, np.nan, -1])
@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_float_out_of_range_costs_only_its_own_pixel(clean, odd, white):
    values = (clean / 255 * white).astype(np.float32)
    values[0, 0] = odd * white
    assert np.array_equal(decode(tiff(values)).rgb()[1:], as_rgb(clean)[1:])


@pytest.mark.parametrize("options", [{}, {"bigtiff": True}, {"byteorder": ">"}])
def test_a_float_tiff_keeps_its_orientation_and_transparency(options):
    rgba = np.dstack([scene(160, 200), DISC * np.uint8(255)])
    values = (rgba / 255).astype(np.float32)
    picture = decode(tiff(values, extratags=[(274, "H", 1, 6)], **options))
    assert picture.size == (200, 160)
    assert np.array_equal(np.dstack([picture.colours, picture.alpha]), np.rot90(rgba, -1))


@pytest.mark.parametrize("value", [np.uint16(3520), np.float32(0.86)])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_deep_colour_planes_are_refused_rather_than_garbled(value, compression):
    data = tiff(np.full((3, 8, 9), value), planarconfig="separate", compression=compression)
    with pytest.raises(UndecodableError, match="separate colour planes"):
        decode(data)


def test_a_press_profile_is_applied():
    # The table holds Lab for none and all of each ink: paper, black, and otherwise green.
    green, paper, black = bytes([151, 67, 187]), b"\xff\x80\x80", b"\0\x80\x80"
    corners = [paper, black] + 7 * [green, black]
    matrix, ramp = (np.eye(3) * 65536).astype(">i4").tobytes(), bytes(range(256))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + 4 * ramp + b"".join(corners)
    profile = icc_profile(b"prtrCMYKLab ", {b"A2B0": table + 3 * ramp})
    inks = Image.frombytes("CMYK", (200, 160), disc((255, 0, 255, 0), (0, 0, 0, 0)).tobytes())
    for format, side in itertools.product(["JPEG", "TIFF"], [None, 32]):
        pixels = decode(encoded(inks, format, icc_profile=profile), side).rgb(side)
        middle = pixels[len(pixels) // 2, pixels.shape[1] // 2]
        assert middle.tolist() == pytest.approx([1, 165, 3], abs=12)
        assert pixels[0, 0].min() > 250


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_an_rgb_profile_is_applied(format):
    data = encoded(np.full((16, 16, 3), 128, np.uint8), format, icc_profile=linear_profile())
    assert decode(data).rgb().mean() == pytest.approx(188, abs=2)
    assert to_working_size(Image.open(io.BytesIO(data)), 8)[0].mean() == pytest.approx(188, abs=2)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_grey_profile_is_applied(format):
    profile = icc_profile(b"mntrGRAYXYZ ", {b"kTRC": b"curv" + bytes(8)})
    data = encoded(np.full((16, 16), 128, np.uint8), format, icc_profile=profile)
    assert decode(data).rgb().mean() == pytest.approx(188, abs=2)


def hlg(light):
    scene = 0.265 * light
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene < 1 / 12, np.sqrt(3 * scene), upper)


def pq(light):
    power = (light * 203 / 10_000) ** (2610 / 16384)
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def write_hdr_video(path, srgb, transfer=18):
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    light = ((srgb / 255 + 0.055) / 1.055) ** 2.4 @ np.transpose(to_2020)
    signal = {18: hlg, 16: pq, 1: lambda v: 1.055 * v ** (1 / 2.4) - 0.055}[transfer](light)
    frame = av.VideoFrame.from_ndarray(np.rint(signal * 65535).astype(np.uint16), "rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace="ITU709", dst_color_range="MPEG")
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, options={"crf": "5"})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *srgb.shape[:2], "yuv420p10le"
        encoder.color_trc, encoder.color_primaries, encoder.colorspace = transfer, 9, 1
        for number in range(2):
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize("transfer", [18, 16, 1], ids=["hlg", "pq", "wide gamut"])
def test_hdr_video_has_the_colours_of_plain_video(tmp_path, transfer):
    write_hdr_video(tmp_path / "a.mov", disc((200, 30, 30), (90, 140, 200)), transfer)
    frame = Item("a", str(tmp_path / "a.mov"), "", 0)
    for pixels in (read_image(frame), to_working_size(frame, 160)[0]):
        assert pixels[80, 90].tolist() == pytest.approx([200, 30, 30], abs=6)
        assert pixels[2, 2].tolist() == pytest.approx([90, 140, 200], abs=6)


def test_a_bare_jpeg_2000_stream_is_listed_and_read(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.j2k")
    assert listing(tmp_path) == {".": ["a.j2k"]}
    assert np.array_equal(read_image(tmp_path / "a.j2k"), COLOUR)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_nothing_else(mode, progressive):
    data = encoded(Image.fromarray(scene(32, 48)).convert(mode), "JPEG", progressive=progressive)
    assert np.array_equal(decode(data[:-2]).rgb(), decode(data).rgb())
    for length in range(1, len(data) - 2):
        with pytest.raises(UndecodableError):
            decode(data[:length])


@pytest.mark.parametrize("marker", [b"\xff\xd0", b"\xff\x01", b"\xff\xff"])
def test_a_stray_marker_does_not_cost_the_picture(marker):
    stray = JPEG.replace(b"\xff\xdb", marker + b"\xff\xdb", 1)
    assert np.array_equal(decode(stray).rgb(), decode(JPEG).rgb())


@pytest.mark.parametrize("channels", [3, 4])
def test_a_png_with_megabytes_of_xmp_is_read(channels, capfd):
    text, pixels = PngImagePlugin.PngInfo(), np.dstack([scene(), scene()])[..., :channels]
    text.add_itxt("XML:com.adobe.xmp", TURNED + " " * 3_000_000, zip=True)
    picture = decode(encoded(pixels, "PNG", pnginfo=text, icc_profile=linear_profile()))
    assert np.array_equal(picture.colours, np.rot90(scene(), -1))
    assert (picture.alpha is None, picture.profile) == (channels == 3, linear_profile())
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF"])
def test_xmp_orientation_is_the_same_from_a_path_or_a_pillow_image(tmp_path, format):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", TURNED)
    xmp = TURNED.encode()
    path = tmp_path / "a"
    path.write_bytes(encoded(scene(), format, pnginfo=text, xmp=xmp, tiffinfo={700: xmp}))
    shown = to_working_size(np.asarray(ImageOps.exif_transpose(Image.open(path))), 96)[0]
    for image in (path, Image.open(path)):
        pixels, size = to_working_size(image, 96)
        assert size == (160, 96)
        assert difference(pixels, shown) < 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM"])
def test_the_limit_on_pixels_is_ours_and_not_pillows(monkeypatch, format):
    data = encoded(scene(), format, lossless=True, compression="tiff_lzw", exif=Image.Exif())
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert difference(decode(data).rgb(), scene()) < 5
    monkeypatch.setattr(decoding, "MAX_PIXELS", 10_000)
    with pytest.raises(UndecodableError, match="above the limit"):
        decode(data)


def test_a_float_tiff_of_too_many_pixels_is_refused_from_its_header():
    data = tiff(np.zeros((333, 444, 3), np.float32))
    for tag, length in [(256, 444), (257, 333)]:
        entry = struct.pack("<HHI", tag, 4, 1)
        data = data.replace(entry + struct.pack("<I", length), entry + struct.pack("<I", 16_000))
    with pytest.raises(UndecodableError, match="250 megapixels"):
        decode(data)


def test_decoding_leaves_the_host_programs_settings_alone(tmp_path):
    (tmp_path / "a.png").write_bytes(png(COLOUR))
    program = """
import sys
import os
from PIL import Image, PngImagePlugin
from cosal_dask.io.loading import read_image
state = lambda: (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, dict(os.environ))
before = state()
read_image(sys.argv[1])
sys.exit(state() != before)
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "a.png"]).returncode == 0


def test_an_overlay_of_hdr_video_has_plain_colours(tmp_path):
    write_hdr_video(tmp_path / "a.mov", disc((200, 30, 30), (90, 140, 200)))
    store = known_store(tmp_path / "a.mov", tmp_path / "store")
    export(store, tmp_path / "out", "overlay")
    shown = read_image(Item("a", str(tmp_path / "out/a.mov/overlay.mp4"), "", 0))
    assert shown[2, 2].tolist() == pytest.approx([90, 140, 200], abs=8)
