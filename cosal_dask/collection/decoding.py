"""Image bytes to upright RGB pixels, at full size or at the working size."""

import io
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL import Image

Pixels = NDArray[np.uint8]
Size = tuple[int, int]

MAX_PIXELS = 250_000_000

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_RGB_PNG = b"\x08\x02"  # bit depth and colour type
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_ORIENTATION_TAG = 0x0112
_UPRIGHT: dict[int, Callable[[Pixels], Pixels]] = {
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels, -1),
    7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels),
}


class UndecodableError(Exception):
    """The bytes are no picture that we can use."""


class MissingDecoderError(UndecodableError):
    """The file may be sound, but reading it takes an extra."""


def decode(data: bytes, side: int | None = None) -> tuple[Pixels, Size]:
    """The picture as a viewer shows it, scaled to `side` x `side` if given, and its own size."""
    if not data:
        raise UndecodableError("empty file")
    decoded = _plain_jpeg(data, side) or _plain_png(data) or _any_format(data, side)
    pixels, (height, width), orientation = decoded
    if side is not None:
        pixels = shrink(pixels, side)
    if orientation not in _UPRIGHT:
        return pixels, (height, width)
    upright = np.ascontiguousarray(_UPRIGHT[orientation](pixels))
    return upright, (width, height) if orientation > 4 else (height, width)


def shrink(pixels: Pixels, side: int) -> Pixels:
    """Scale to a square, with every pixel contributing."""
    height, width = pixels.shape[:2]
    if max(height, width) > 4 * side:
        # OpenCV averages areas only if neither axis grows.
        pixels = _resize(pixels, min(height, side), min(width, side), cv2.INTER_AREA)
    elif max(height, width) > 2 * side:
        # Two bilinear halvings come close to that, in a fifth of the time.
        pixels = _resize(pixels, 2 * side, 2 * side, cv2.INTER_LINEAR)
    return _resize(pixels, side, side, cv2.INTER_LINEAR)


def _resize(pixels: Pixels, height: int, width: int, interpolation: int) -> Pixels:
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=interpolation))


def from_pillow(picture: "Image.Image") -> Pixels:
    from PIL import ImageOps

    return _to_rgb(ImageOps.exif_transpose(picture))


def on_white(rgba: Pixels) -> Pixels:
    from PIL import Image

    picture = Image.fromarray(rgba)
    canvas = Image.new("RGB", picture.size, "white")
    canvas.paste(picture, mask=picture)
    return np.asarray(canvas)


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise UndecodableError(
            f"{width}x{height} pixels is above the limit of {MAX_PIXELS // 10**6} megapixels"
        )


def _plain_jpeg(data: bytes, side: int | None) -> tuple[Pixels, Size, int] | None:
    """The fast path, which hardly holds the GIL. None leaves an odd or damaged file to Pillow."""
    if not data.startswith(b"\xff\xd8"):
        return None
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
        check_size(height, width)
        if colour_space in ("CMYK", "YCCK"):
            return None
        # Only these reductions have SIMD transforms; 3/8 is slower than 4/8.
        factor = next((n for n in (8, 4, 2) if side and min(height, width) >= n * side), 1)
        pixels = simplejpeg.decode_jpeg(
            data, min_height=-(-height // factor), min_width=-(-width // factor)
        )
    except (ValueError, KeyError):
        return None
    return pixels, (height, width), _orientation(_exif_segment(data))


def _plain_png(data: bytes) -> tuple[Pixels, Size, int] | None:
    """Opaque, upright 8-bit RGB, which OpenCV decodes a third faster than Pillow."""
    if not (data.startswith(_PNG_START) and data.startswith(_RGB_PNG, 24)):
        return None
    size = int.from_bytes(data[20:24]), int.from_bytes(data[16:20])
    check_size(*size)
    # Only the pixels go on: libpng would print a warning for each odd piece of metadata.
    view, start, kept = memoryview(data), 8, []
    while (end := start + 12 + int.from_bytes(data[start : start + 4])) <= len(data):
        kind = data[start + 4 : start + 8]
        if kind in (b"tRNS", b"eXIf", b"acTL"):
            return None
        if kind in (b"IHDR", b"IDAT", b"IEND"):
            kept.append(view[start:end])
        if kind == b"IEND":
            bare = np.frombuffer(b"".join([view[:8], *kept]), np.uint8)
            pixels = cv2.imdecode(bare, cv2.IMREAD_COLOR_RGB) if max(size) < 2**19 else None
            return None if pixels is None else (np.asarray(pixels, np.uint8), size, 1)
        start = end
    return None


def _exif_segment(jpeg: bytes) -> bytes:
    """Hop from marker to marker: Pillow's full parse would hold the GIL ten times as long."""
    start = 2
    while jpeg[start] == 0xFF and jpeg[start + 1] != 0xDA:
        if jpeg[start + 1] == 0xFF:
            start += 1
            continue
        end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
        if jpeg[start + 1] == 0xE1 and jpeg.startswith(b"Exif\0\0", start + 4):
            return jpeg[start + 4 : end]
        start = end
    return b""


def _orientation(exif_bytes: bytes) -> int:
    if not exif_bytes:
        return 1
    from PIL import Image

    exif = Image.Exif()
    try:
        exif.load(exif_bytes)
        return int(exif.get(_ORIENTATION_TAG, 1))
    except Exception:  # viewers show a picture with damaged metadata as it is stored
        return 1


@cache
def _pillow_formats() -> tuple[str, ...]:
    from PIL import Image

    # Pillow's own guard would refuse a 200 MP camera's photos, and has no per-call setting.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    try:
        import pillow_heif
    except ImportError:
        return _FORMATS
    pillow_heif.register_heif_opener(thumbnails=False, decode_threads=1)
    return (*_FORMATS, "HEIF")


def _any_format(data: bytes, side: int | None) -> tuple[Pixels, Size, int]:
    from PIL import Image, UnidentifiedImageError

    formats = _pillow_formats()
    try:
        with Image.open(io.BytesIO(data), formats=formats) as picture:
            size = picture.height, picture.width
            check_size(*size)
            if side is not None and picture.format in ("JPEG", "MPO"):
                picture.draft(None, (side, side))
            picture.load()
            # TIFF's loader turns the picture itself, and leaves no "exif" here.
            return _to_rgb(picture), size, _orientation(picture.info.get("exif", b""))
    except UnidentifiedImageError:
        if "HEIF" not in formats and data.startswith(_HEIF_BRANDS, 4):
            raise MissingDecoderError("HEIC needs an extra: install cosal-dask[heif]") from None
        raise UndecodableError("not an image, or its header is damaged") from None
    except Image.DecompressionBombError:
        raise UndecodableError(f"above the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except (UndecodableError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data
        raise UndecodableError(f"damaged image: {error}") from None


def _to_rgb(picture: "Image.Image") -> Pixels:
    if picture.mode.startswith(("I", "F")):
        return _deep_grey_to_rgb(picture)
    if picture.has_transparency_data:
        return on_white(np.asarray(picture.convert("RGBA")))
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


def _deep_grey_to_rgb(picture: "Image.Image") -> Pixels:
    """Pillow's own conversion clips everything above 255 to white."""
    values = np.nan_to_num(np.asarray(picture, dtype=np.float32), posinf=0, neginf=0)
    top = float(values.max())
    if picture.mode.startswith("I;16"):
        white = 65535.0
    else:
        white = next((limit for limit in (1.0, 255.0, 65535.0) if top <= limit), top)
    grey = np.rint(values.clip(0) * (255 / white)).astype(np.uint8)
    if "transparency" in picture.info:
        grey[values == picture.info["transparency"]] = 255
    return np.dstack([grey] * 3)
