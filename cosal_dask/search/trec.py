"""Run files in TREC's format: `query Q0 image rank score tag` on each line."""

import csv
import gzip
import io
import math
import re
import sys
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

import numpy as np

from cosal_dask.distances.vectors import Distances
from cosal_dask.errors import CosalError
from cosal_dask.io.outputs import replacing
from cosal_dask.io.sources.tables import ROUNDED_NUMBER
from cosal_dask.io.urls import describe_error

Run = dict[str, list[str]]  # each query's images, best first

TAG = "cosal"
_FIELDS = "query Q0 image rank score tag"
_SEPARATORS = "\t", None, ";", ",", "|"  # None is any run of blanks
_SCORE_UNIT = 10**6  # trec_eval keeps scores in float32
# A gzipped run may unpack to this many times its size, and any to the least limit. Ten is usual.
_MAX_INFLATION = 100
_LEAST_LIMIT = 2**24
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?")
_BLANK = re.compile(r"\s")


def read_run(path: Path) -> Run:
    """Images are in the order of their ranks, then of their falling scores."""
    try:
        if is_packed := path.suffix.lower() == ".gz":
            _check_packing(path)
        opener = gzip.open if is_packed else open
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            return _collect(_rows(lines))
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as UTF-8"
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        cause = f"it is damaged, or not gzipped: {error}"
    except (CosalError, OSError, csv.Error) as error:
        cause = str(error) if isinstance(error, CosalError) else describe_error(error)
    raise CosalError(f"run file {path}: {cause}")


def _check_packing(path: Path) -> None:
    """Unpack without keeping or parsing anything, which also tests the checksum."""
    with gzip.open(path) as file:
        file.seek(max(_LEAST_LIMIT, _MAX_INFLATION * path.stat().st_size))
        if file.read(1):
            raise CosalError(
                f"it unpacks to more than the limit of {_MAX_INFLATION} times its size "
                f"(at least {_LEAST_LIMIT >> 20} MiB)"
            )


def _collect(rows: Iterable[tuple[str, str, float, float]]) -> Run:
    listed: dict[str, tuple[list[str], array[float]]] = {}
    for query, image, rank, score in rows:
        if query not in listed:
            listed[query] = [], array("d")
        images, numbers = listed[query]
        images.append(sys.intern(image))
        numbers.extend((-score, rank))
    if not listed:
        raise CosalError(f"it has no line of the form `{_FIELDS}`")
    run = {}
    for query, (images, numbers) in listed.items():
        if len(set(images)) < len(images):
            names, counts = np.unique(images, return_counts=True)
            raise CosalError(f"query {query} lists {names[counts.argmax()]} more than once")
        for name in filter(ROUNDED_NUMBER.fullmatch, (query, *(id for id in images if "E+" in id))):
            raise CosalError(f"a spreadsheet has rounded the id {name}; format its column as text")
        run[query] = [images[i] for i in np.lexsort(np.reshape(numbers, (-1, 2)).T).tolist()]
    return run


def _rows(lines: Iterable[str]) -> Iterator[tuple[str, str, float, float]]:
    separator: str | None = None
    has_begun, preamble = False, set()
    for number, line in enumerate(lines, 1):
        row = _parse(_split(line, separator)) if has_begun else None
        if row is None:
            line = line.lstrip("\ufeff")  # files that were joined
            if not line.strip(' \t\n\xa0,;|"\x1a') or line in preamble:
                continue
            parsed = ((_parse(_split(line, tried)), tried) for tried in _SEPARATORS)
            row, separator = next((p for p in parsed if p[0]), (None, separator))
        if row:
            has_begun = True
            yield row
        elif not line.startswith("#"):
            if has_begun or not _is_heading(line):
                raise CosalError(_fault(number, line))
            preamble.add(line)


def _split(line: str, separator: str | None) -> list[str]:
    if separator is None and '"' not in line:
        return line.split()
    cells = next(csv.reader([line.strip()], delimiter=separator or " ", skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _parse(cells: Sequence[str]) -> tuple[str, str, float, float] | None:
    if len(cells) != 6 or cells[1] not in ("Q0", "q0", "0") or not (cells[0] and cells[2]):
        return None
    try:
        rank, score = float(cells[3]), float(cells[4].replace(",", "."))
    except ValueError:
        return None
    if not rank.is_integer() or math.isnan(score):
        return None
    return cells[0].lstrip("\ufeff"), cells[2], rank, score


def _is_heading(line: str) -> bool:
    """A title or the columns' names, as opposed to a first row that is faulty."""
    if "\0" in line:
        return False
    words = re.findall(r"[^\s,;|\"]+", line.casefold())
    if {"rank", "score"} <= set(words):
        is_swapped = words.index("rank") > words.index("score") or words[0].startswith("doc")
        return not is_swapped and not any(word.isdecimal() and int(word) for word in words)
    is_number = [bool(_NUMBER.fullmatch(word)) for word in words]
    return "q0" not in words and "0" not in words[1:2] and not any(map(all, pairwise(is_number)))


def _fault(number: int, line: str) -> str:
    fault = f"line {number} is not `{_FIELDS}`, with a number for rank and score: {line[:200]!r}"
    if "\0" in line:
        return "it is not UTF-8 text; save it as UTF-8"
    if len(line.split()) > 6:
        return f"{fault}; write a space in an id as %20, or put tabs between the fields"
    return fault


def write_run(path: Path, rankings: Iterable[tuple[str, Sequence[str], Distances]]) -> None:
    """Write each query's images, which are in order of distance, whole or not at all."""
    with replacing(path) as file:
        is_packed = path.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 6, file, 0) if is_packed else nullcontext(file) as target:
            for query, images, distances in rankings:
                text, start = io.StringIO(), f"{_token(query)} Q0"
                for rank, (image, score) in enumerate(zip(images, _scores(distances), strict=True)):
                    text.write(f"{start} {_token(image)} {rank + 1} {score:.6f} {TAG}\n")
                target.write(text.getvalue().encode())


def _scores(distances: Distances) -> list[float]:
    """1 / (1 + distance), lowered where needed to fall strictly: evaluators sort by score alone."""
    places = np.arange(len(distances))
    units = np.rint(_SCORE_UNIT / (1 + distances.astype(np.float64))).astype(np.int64)
    return list(((np.minimum.accumulate(units + places) - places) / _SCORE_UNIT).tolist())


def _token(id: str) -> str:
    return id if id.isprintable() and " " not in id else _BLANK.sub(lambda m: quote(m[0]), id)
