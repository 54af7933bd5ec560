"""Hints: a point, a box or a mask on one image, which says what its whole group means."""

import base64
import math
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import PurePath, PurePosixPath
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.io import filesystem, urls
from cosal_dask.io.images.scaling import Size
from cosal_dask.io.loading import as_picture

HintsLike: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

COLUMNS = ("id", "group", "x", "y", "width", "height", "mask", "is_object")
MOST_HINTS = 100_000
IN_STORE = "(in the store)"  # in place of the path of a mask that was given as an array
_FLAGS = {"": True, "true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_GROUPED = re.compile(r"[1-9]\d?[.,]\d{3}")
_POINT_SHARE = 0.02  # of the side: how far around a point counts


@dataclass(frozen=True)
class Hint:
    """Pixels are those of the upright image."""

    id: str
    group: str = ""  # every group that has the image, unless one is named
    place: tuple[float, ...] = ()  # x and y, and for a box its width and height
    mask: str = ""  # as a PNG file in base 64
    mask_file: str = ""  # where that came from
    is_object: bool = True

    def full_mask(self) -> NDArray[np.bool_]:
        png = np.frombuffer(base64.b64decode(self.mask), np.uint8)
        return np.asarray(cv2.imdecode(png, cv2.IMREAD_GRAYSCALE)) > 0

    def plane(self, size: Size, side: int) -> NDArray[np.float32]:
        """How much of each pixel at the working size it marks, in an image of `size`."""
        if self.mask:
            whole = self.full_mask().astype(np.float32)
            return np.asarray(
                cv2.resize(whole, (side, side), interpolation=cv2.INTER_AREA), np.float32
            )
        scale = side / np.array(size[::-1])
        start, extent = scale * self.place[:2], np.full(2, 2 * _POINT_SHARE * side)
        start, extent = (
            (start, scale * self.place[2:]) if self.place[2:] else (start - extent / 2, extent)
        )
        pixels = np.arange(side)[:, None]
        across, down = (
            (np.minimum(pixels + 1, start + extent) - np.maximum(pixels, start)).clip(0).T
        )
        return np.outer(down, across).astype(np.float32)

    def fits(self, stored: NDArray[np.uint8], size: Size) -> bool:
        """Whether a stored mask was made from this one, and not before it was given."""
        own = self.plane(size, len(stored)) > 0.5
        return self.full_mask().shape == size and np.array_equal(own, stored)

    def as_row(self) -> dict[str, Any]:
        """As a hints file has it."""
        place = dict(zip(COLUMNS[2:6], self.place, strict=False))
        mask = (self.mask_file or IN_STORE) if self.mask else ""
        return {
            "id": self.id,
            "group": self.group,
            **place,
            "mask": mask,
            "is_object": self.is_object,
        }

    @property
    def meaning(self) -> tuple[Any, ...]:
        """All that bears on results."""
        return self.id, self.place, self.mask, self.is_object


def hints_to_json(hints: Iterable[Hint]) -> list[Any]:
    return [astuple(hint) for hint in hints]


def hints_from_json(rows: Iterable[Sequence[Any]]) -> list[Hint]:
    return [Hint(id, group, tuple(place), *rest) for id, group, place, *rest in rows]


def by_id(hints: Iterable[Hint]) -> dict[str, list[Hint]]:
    """In an order that does not depend on the file's."""
    found = defaultdict(list)
    for hint in sorted(set(hints), key=astuple):
        found[hint.id].append(hint)
    return dict(found)


def read_hints(
    given: HintsLike, size_of: Callable[[str, str], Size], known: Iterable[Hint] = ()
) -> list[Hint]:
    """From a file, or from mappings with its columns. `size_of(id, group)` raises for a stranger.

    A mask whose file is gone is taken from the `known` hints.
    """
    file = given if isinstance(given, str | os.PathLike) else None
    kept = {(hint.id, hint.mask_file or IN_STORE): hint.mask for hint in known if hint.mask}
    hints, line = list[Hint](), 0
    try:
        rows, base = (_given_rows(given), "") if file is None else _file_rows(file)
        for line, *values in rows:
            if len(hints) >= MOST_HINTS:
                raise CosalError(f"there are more than the limit of {MOST_HINTS:,}")
            hints.append(_hint(dict(zip(COLUMNS, values, strict=True)), base, size_of, kept))
            line = 0
    except CosalError as error:
        name = "hints" if file is None else f"hints {urls.redact(os.fspath(file))}"
        where = f", {'number' if file is None else 'row'} {line}" if line else ""
        raise type(error)(f"{name}{where}: {error}") from None
    return hints


def _file_rows(file: str | os.PathLike[str]) -> tuple[list[tuple[Any, ...]], str]:
    from cosal_dask.io.sources.manifest import open_file  # PyArrow is slow to import
    from cosal_dask.io.sources.tables import read_table

    location = filesystem.absolute(file)
    with open_file(location) as opened:
        suffix = PurePosixPath(urls.redact(location)).suffix.lower()
        rows = list(read_table(opened, suffix, "id", COLUMNS))
    return rows, posixpath.dirname(location.replace(os.sep, "/")) + "/"


def _given_rows(given: Any) -> Iterable[tuple[Any, ...]]:
    records = given.to_dict("records") if hasattr(given, "iloc") else given
    records = records.to_pylist() if hasattr(records, "to_pylist") else records
    for number, record in enumerate([records] if isinstance(records, Mapping) else records, 1):
        if not isinstance(record, Mapping) or record.keys() - set(COLUMNS):
            raise CosalError(f"each is a mapping whose keys are among {', '.join(COLUMNS)}")
        values = (record.get(name) for name in COLUMNS)
        yield number, *(None if isinstance(v, float) and math.isnan(v) else v for v in values)


def _hint(
    row: dict[str, Any], base: str, size_of: Callable[[str, str], Size], kept: Mapping[Any, str]
) -> Hint:
    mask = None if isinstance(row["mask"], str) and not row["mask"] else row["mask"]
    texts = {
        name: "" if value is None else str(value) for name, value in row.items() if name != "mask"
    }
    if not texts["id"]:
        raise CosalError("it has no id")
    if (is_object := _FLAGS.get(texts["is_object"].lower())) is None:
        raise CosalError(f"is_object must be true or false, not {texts['is_object']!r}")
    numbers = [texts[name] for name in ("x", "y", "width", "height")]
    given = sum(map(bool, numbers))
    if given not in ((2, 4) if mask is None else (0,)) or not all(numbers[:given]):
        raise CosalError("give x and y; or those with width and height; or only a mask")
    # A spreadsheet's guard against formulas is no part of a name.
    id, group = (_unguarded(texts[name]) for name in ("id", "group"))
    hint, (height, width) = Hint(id, group, is_object=is_object), size_of(id, group)
    if mask is not None:
        return _with_mask(hint, mask, base, (height, width), kept)
    for text in (value for value in row.values() if isinstance(value, str) and value in numbers):
        if _GROUPED.fullmatch(text) and int(whole := re.sub(r"\D", "", text)) <= max(height, width):
            raise CosalError(f"{text} may mean {whole} or a fraction: write whole numbers plainly")
    try:
        x, y, *extent = place = tuple(float(text.replace(",", ".")) for text in numbers if text)
    except ValueError:
        raise CosalError(f"{', '.join(filter(None, numbers))} are not all numbers") from None
    wide, high = extent or (0, 0)
    # A detector's box often overhangs a little, but its middle is in the picture.
    if not (0 <= x + wide / 2 < width and 0 <= y + high / 2 < height and min(extent or [1]) > 0):
        kind = "box is empty or" if extent else "point is"
        raise CosalError(f"the {kind} outside {id}, which is {width} x {height}")
    return replace(hint, place=place)


def _unguarded(text: str) -> str:
    return text[1:] if text[:1] == "'" and text.lstrip("'")[:1] in tuple("=+-@") else text


def _with_mask(hint: Hint, mask: Any, base: str, size: Size, kept: Mapping[Any, str]) -> Hint:
    file = ""
    if isinstance(mask, str) and mask == IN_STORE and (hint.id, IN_STORE) in kept:
        return replace(hint, mask=kept[hint.id, IN_STORE])
    if isinstance(mask, str | os.PathLike):
        path = os.fspath(mask)
        mask = filesystem.absolute(
            path
            if urls.is_url(path) or PurePath(path).is_absolute()
            else base + path.replace("\\", "/")
        )
        file = urls.redact(mask)
    try:
        picture = as_picture(mask)
    except CosalError:
        if (hint.id, file) not in kept:
            raise
        return replace(hint, mask=kept[hint.id, file], mask_file=file)
    if picture.size != size:
        sizes = (f"{width} x {height}" for height, width in (picture.size, size))
        raise CosalError(f"the mask is {next(sizes)}, but {hint.id} is {next(sizes)}")
    levels = picture.colours.max(axis=2) if picture.alpha is None else picture.alpha
    inside = (levels > levels.max() // 2).view(np.uint8)  # 0 and 1, or 0 and 255
    png = cv2.imencode(".png", 255 * inside, (cv2.IMWRITE_PNG_BILEVEL, 1))[1]
    return replace(hint, mask=base64.b64encode(png.tobytes()).decode(), mask_file=file)
