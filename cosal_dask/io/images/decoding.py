"""Image bytes to an upright picture: through Pillow, with a fast path for JPEG."""

import io
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import simplejpeg

from cosal_dask.errors import MissingDecoderError, UndecodableError
from cosal_dask.io.images.colours import to_bytes, transform_to_srgb
from cosal_dask.io.images.picture import Picture
from cosal_dask.io.images.scaling import Pixels, Size

if TYPE_CHECKING:
    from PIL import Image, ImageFile

MAX_PIXELS = 250_000_000

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
# The segments that hold EXIF, XMP, a profile, or a thumbnail with a scan of its own.
_JPEG_METADATA = re.compile(rb"\xff[\xe1-\xed]|JFXX")
# A scan that ends with the lowest bit of one component's last coefficient.
_FINAL_SCAN = re.compile(rb"\xff\xda\0\x08\x01(.)..\x3f[\0\x10]", re.DOTALL)
_PNG_START, _TIFF_STARTS = b"\x89PNG", (b"II*", b"II+", b"MM\0")
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG, _PROFILE_TAG = 256, 257, 274, 34675
_BITS_TAG, _PLANAR_TAG = 258, 284
_DEEP_PLANES = "a deep TIFF with separate colour planes; save it interleaved"
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's, after orientations over 4 transpose


def decode(data: bytes, side: int | None = None) -> Picture:
    """With `side`, a JPEG is decoded only as large as that working size needs."""
    if not data:
        raise UndecodableError("empty file")
    try:
        if data.startswith(_JPEG_START):
            return _fast_jpeg(data, side) or _any_format(_with_end_marker(data), side)
        return _any_format(data, side)
    except (UndecodableError, MemoryError):
        raise
    except Exception as error:  # decoders raise many kinds on damaged data
        raise UndecodableError(f"damaged image: {error}") from None


def from_pillow(image: "Image.Image", size: Size | None = None) -> Picture:
    """`size` is its height and width as stored, if it was decoded smaller."""
    image.load()  # a TIFF turns itself now, and drops its orientation
    plain, alpha, profile = image, None, image.info.get("icc_profile") or b""
    if image.mode.startswith(("I", "F")):
        from PIL import Image

        plain = Image.fromarray(to_bytes(values := np.asarray(image)))
        if "transparency" in image.info:
            alpha = (values != image.info["transparency"]) * np.uint8(255)
    elif image.has_transparency_data:
        plain = image if image.mode in ("LA", "RGBA") else image.convert("RGBA")
        alpha = np.asarray(plain.getchannel("A"))
        plain = plain.convert(plain.mode[:-1])
    if not profile.startswith(b"RGB ", 16):
        transform = transform_to_srgb(profile, plain.mode)
        plain, profile = transform.apply(plain) if transform else plain, b""
    colours = np.asarray(plain if plain.mode == "RGB" else plain.convert("RGB"))
    alpha = None if alpha is None or alpha.min() == 255 else alpha
    return _upright(Picture(colours, size or (image.height, image.width), alpha, profile), image)


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise UndecodableError(
            f"{width}x{height} pixels is above the limit of {MAX_PIXELS // 10**6} megapixels"
        )


def _upright(stored: Picture, metadata: "Image.Image") -> Picture:
    try:
        orientation = int(metadata.getexif().get(_ORIENTATION_TAG, 1))
    except Exception:  # viewers show a picture with damaged metadata as it is stored
        return stored
    is_turned = 5 <= orientation <= 8

    def turn(pixels: Pixels) -> Pixels:
        turned = cv2.transpose(pixels) if is_turned else pixels
        flipped = cv2.flip(turned, _FLIPS[orientation]) if orientation in _FLIPS else turned
        return np.asarray(flipped, np.uint8)

    size = stored.size[::-1] if is_turned else stored.size
    alpha = None if stored.alpha is None else turn(stored.alpha)
    return Picture(turn(stored.colours), size, alpha, stored.profile)


def _with_end_marker(jpeg: bytes) -> bytes:
    """Add a missing end marker, if no pixel is missing with it."""
    if jpeg.endswith(_JPEG_END) or not (header := _open(jpeg)):
        return jpeg
    check_size(header.height, header.width)
    # A progressive file that was cut between two scans would decode without complaint.
    finished = len(set(_FINAL_SCAN.findall(jpeg)))
    if "progressive" not in header.info or finished == len(header.getbands()):
        with suppress(ValueError, KeyError):
            simplejpeg.decode_jpeg(jpeg + _JPEG_END, min_height=1, min_width=1)
            return jpeg + _JPEG_END
    return jpeg


def _fast_jpeg(data: bytes, side: int | None) -> Picture | None:
    """It hardly holds the GIL. None leaves an odd or damaged file to Pillow."""
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
        check_size(height, width)
        header = _open(data) if _JPEG_METADATA.search(data, 0, data.find(_JPEG_SCAN)) else None
        profile = (header and header.info.get("icc_profile")) or b""
        if colour_space in ("CMYK", "YCCK") or profile[16:20] not in (b"", b"RGB "):
            return None
        # Only these reductions have SIMD transforms; 3/8 is slower than 4/8.
        factor = next((n for n in (8, 4, 2) if side and min(height, width) >= n * side), 1)
        pixels = simplejpeg.decode_jpeg(
            data, min_height=-(-height // factor), min_width=-(-width // factor)
        )
    except (ValueError, KeyError):
        return None
    picture = Picture(pixels, (height, width), None, profile)
    return _upright(picture, header) if header else picture


@cache
def _pillow_formats() -> tuple[str, ...]:
    try:
        import pillow_heif
    except ImportError:
        return _FORMATS
    pillow_heif.register_heif_opener(thumbnails=False, decode_threads=1)
    return (*_FORMATS, "HEIF")


def _open(data: bytes) -> "ImageFile.ImageFile | None":
    """`Image.open` would refuse a 200 MP photo, by a limit that is the host program's to set."""
    from PIL import Image

    Image.preinit()
    for name in _pillow_formats():
        if name not in Image.OPEN:
            Image.init()
        opener, accepts = Image.OPEN[name]
        if accepts and accepts(data[:16]) is True:
            with suppress(SyntaxError):
                return opener(io.BytesIO(data), "")
    return None


def _any_format(data: bytes, side: int | None) -> Picture:
    from PIL import Image

    try:
        if (image := _open(data)) is None:
            if "HEIF" not in _pillow_formats() and data.startswith(_HEIF_BRANDS, 4):
                raise MissingDecoderError("HEIC needs an extra: install cosal-dask[heif]")
            return _beyond_pillow(data)
        size = image.height, image.width
        check_size(*size)
        if image.format == "TIFF" and size[0] * size[1] > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS):
            return _beyond_pillow(data)
        tags = getattr(image, "tag_v2", {})
        if _has_deep_planes(tags) and image.info["compression"] == "raw":
            raise UndecodableError(_DEEP_PLANES)  # Pillow would take them for 8 bits
        is_deep_colour = image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[:1])
        is_reduced = side and image.format in ("JPEG", "MPO") and image.draft(None, (side, side))
        picture = from_pillow(image, size if is_reduced else None)
    except (Image.DecompressionBombError, ValueError):
        # Pillow's limits on a WebP's pixels and on a PNG's text have no setting for one call.
        if data.startswith(b"WEBP", 8) or data.startswith(_PNG_START):
            return _beyond_pillow(data)
        raise
    # Pillow keeps the upper byte, which holds little of 10 to 14 bits.
    if is_deep_colour and image.format in ("PNG", "TIFF") and np.mean(picture.colours >= 64) < 0.01:
        return _beyond_pillow(data)
    return picture


def _has_deep_planes(tags: Mapping[int, Any]) -> bool:
    bits = tags.get(_BITS_TAG, ())
    return tags.get(_PLANAR_TAG) == 2 and len(bits) > 1 and bits[0] > 8


def _beyond_pillow(data: bytes) -> Picture:
    """The pixels that Pillow has no mode for, or that its limits forbid."""
    from PIL import Image, TiffImagePlugin

    profile = None
    if data.startswith(_PNG_START):
        check_size(*struct.unpack(">II", data[16:24])[::-1])
    elif data.startswith(b"WEBPVP8X", 8):  # a WebP of any other kind has at most 268 MP
        check_size(*(int.from_bytes(data[at : at + 3], "little") + 1 for at in (27, 24)))
    elif data.startswith(_TIFF_STARTS):
        tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if b"+" in data[:4] else 8])
        (file := io.BytesIO(data)).seek(tags.next)
        tags.load(file)
        if _has_deep_planes(tags):  # OpenCV garbles them
            raise UndecodableError(_DEEP_PLANES)
        profile = tags.get(_PROFILE_TAG)
        check_size(tags.get(_HEIGHT_TAG, 0), tags.get(_WIDTH_TAG, 0))
    elif not data.startswith(b"WEBP", 8):
        raise UndecodableError("not an image, or its header is damaged")
    found, kinds, metadata = cv2.imdecodeWithMetadata(
        np.frombuffer(data, np.uint8), flags=cv2.IMREAD_UNCHANGED
    )
    if found is None:
        raise UndecodableError("damaged image, or pixels of a kind that cannot be read")
    check_size(*found.shape[:2])
    planes = np.atleast_3d(found)
    parts = [part for part in (planes[..., 2::-1], planes[..., 3:]) if part.size]
    pixels = np.dstack([part if part.dtype == np.uint8 else to_bytes(part) for part in parts])
    image = Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0])
    image.info["icc_profile"] = profile
    for kind, value in zip(kinds, metadata, strict=True):
        if kind < 3:  # OpenCV's IMAGE_METADATA_* numbers
            image.info[("exif", "xmp", "icc_profile")[kind]] = value.tobytes()
    return from_pillow(image)
