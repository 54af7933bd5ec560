"""The rows of a manifest file, in whichever format it was saved."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import IO, Any

from cosal_dask.errors import CosalError

COLUMNS = ("path", "group", "id")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
MANIFEST_SUFFIXES = (*DELIMITED_SUFFIXES, ".jsonl", ".ndjson", ".parquet", ".pq")
ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d\d")  # what a spreadsheet makes of a long id

# The row's number in the file, then its path, group and id. None stands for an absent column.
Row = tuple[int, str | None, str | None, str | None]

_SEPARATORS = ",\t;|"
_MAX_TITLE_LINES = 50
_MAX_DEPTH = 100
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|([][{}])')
_DEPTH_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1, "": 0}
# A Parquet file may unpack to this many times its size, and any to the least limit.
_MAX_INFLATION = 1000
_LEAST_LIMIT = 2**27
_ROW_BYTES = 32  # what a row takes in memory besides its text
_BATCH_ROWS = 65_536


def read_rows(file: IO[bytes], suffix: str) -> Iterator[Row]:
    if suffix in (".parquet", ".pq"):
        yield from _parquet_rows(file)
        return
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    try:
        yield from _json_rows(text) if suffix in (".jsonl", ".ndjson") else _delimited_rows(text)
    except UnicodeDecodeError:
        raise CosalError("it is not UTF-8 text; save it as UTF-8 ('CSV UTF-8')") from None


def _positions(header: Sequence[str]) -> list[int | None]:
    names = [name.strip(" \t\xa0\ufeff\"'").casefold() for name in header]
    for column in COLUMNS:
        if names.count(column) > 1:
            raise CosalError(f"it has two columns named '{column}'")
    return [names.index(column) if column in names else None for column in COLUMNS]


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The line and separator that show most of our columns. Spreadsheets add titles above."""
    best, most = None, 0
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            positions = _positions(cells)
            if positions[0] is not None and (found := 3 - positions.count(None)) > most:
                best, most = (number, separator), found
    if best is None:
        raise CosalError(
            "no header line has a 'path' column (in UTF-8, with commas, semicolons or tabs)"
        )
    return best


def _delimited_rows(text: IO[str]) -> Iterator[Row]:
    skipped, reader = 0, csv.reader([])
    try:
        head = list(islice(text, _MAX_TITLE_LINES))
        skipped, separator = _find_header(head)
        lines = chain(head[skipped:], text)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        header = next(reader)
        positions = _positions(header)
        width = max(index for index, name in enumerate(header) if name.strip()) + 1
        for cells in reader:
            line = skipped + reader.line_num
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise CosalError(
                        f"row {line} has more cells than the header; "
                        f"put quotes around a value that holds {separator!r}"
                    )
                cells += [""] * (width - len(cells))
            path, group, id = [None if at is None else cells[at].strip() for at in positions]
            # Joining two files repeats the header.
            if (path or group or id) and (path or "").lstrip("\ufeff").casefold() != "path":
                yield line, path, group, id
    except csv.Error as error:
        raise CosalError(f"row {skipped + reader.line_num} is malformed: {error}") from None


def _json_rows(text: IO[str]) -> Iterator[Row]:
    # Numbers keep their spelling, so that group 1.10 is not group 1.1.
    parse = json.JSONDecoder(parse_int=str, parse_float=str).decode
    keys: list[str] = []
    positions = _positions(keys)
    for line, content in enumerate(text, 1):
        if not content.strip():
            continue
        if _is_too_deep(content):
            raise CosalError(f"row {line} is nested deeper than the limit of {_MAX_DEPTH} levels")
        try:
            record = parse(content)
        except json.JSONDecodeError as error:
            raise CosalError(f"row {line} is not one JSON object: {error.msg}") from None
        if not isinstance(record, dict):
            raise CosalError(f"row {line} is not one JSON object")
        if list(record) != keys:
            keys, positions = list(record), _positions(list(record))
        path, group, id = [
            None if at is None else _text(record[keys[at]], line) for at in positions
        ]
        yield line, path, group, id


def _is_too_deep(content: str) -> bool:
    if content.count("[") + content.count("{") <= _MAX_DEPTH:
        return False
    steps = (_DEPTH_STEPS[found[1] or ""] for found in _STRING_OR_BRACKET.finditer(content))
    return any(depth > _MAX_DEPTH for depth in accumulate(steps))


def _text(value: Any, line: int) -> str:
    if value is not None and not isinstance(value, str):
        raise CosalError(f"row {line} has a {type(value).__name__} where text belongs")
    return (value or "").strip()


def _parquet_rows(file: IO[bytes]) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet

    limit = max(_LEAST_LIMIT, _MAX_INFLATION * file.seek(0, io.SEEK_END))
    try:
        table = pyarrow.parquet.ParquetFile(file)
        names = table.schema_arrow.names
        wanted = [None if at is None else names[at] for at in _positions(names)]
        if wanted[0] is None:
            raise CosalError(f"it has no 'path' column, only {', '.join(names)}")
        line = 0
        for batch in _text_batches(table, list(filter(None, wanted)), limit):
            columns = [
                [(text or "").strip() for text in batch[name].to_pylist()]
                if name
                else [None] * len(batch)
                for name in wanted
            ]
            for path, group, id in zip(*columns, strict=True):
                line += 1
                if path or group or id:
                    yield line, path, group, id
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise CosalError(f"it is not a readable Parquet file: {error}") from None


def _text_batches(table: Any, names: list[str], limit: int) -> Iterator[Any]:
    """Columns of a Parquet file as text, refused before they take over `limit` bytes."""
    import pyarrow as pa

    def check(size: int) -> None:
        if size > limit:
            raise CosalError(
                f"it unpacks to more than the limit of {_MAX_INFLATION:,} times its size "
                f"(at least {_LEAST_LIMIT >> 20} MiB)"
            )

    for name in names:
        kind = table.schema_arrow.field(name).type
        kind = getattr(kind, "storage_type", kind)
        if pa.types.is_nested(kind) or pa.types.is_fixed_size_binary(kind):
            raise CosalError(f"its column '{name}' holds {kind} where text belongs")
    groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
    columns = (group.column(index) for group in groups for index in range(group.num_columns))
    chunks = [c.total_uncompressed_size for c in columns if c.path_in_schema in names]
    size = _ROW_BYTES * sum(group.num_rows for group in groups)
    check(size + sum(chunks))
    # One value can fill its chunk and stand in every row, so a batch must fit even then.
    rows = min(limit // (len(names) * max([1, *chunks])) + 1, _BATCH_ROWS)
    for batch in table.iter_batches(rows, columns=names):
        text = batch.cast(pa.schema([(name, pa.large_string()) for name in batch.schema.names]))
        check(size := size + text.nbytes)
        yield text
