"""The rows of a manifest file, in whichever format it was saved."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, chain, islice
from typing import IO, Any

from cosal_dask.errors import CosalError
from cosal_dask.io.sources.columns import Columns, lacking, position
from cosal_dask.io.sources.folder import is_input
from cosal_dask.io.urls import is_url

ROLES = ("path", "group", "id", "version")
PARQUET_SUFFIXES = (".parquet", ".pq")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
MANIFEST_SUFFIXES = (*DELIMITED_SUFFIXES, ".jsonl", ".ndjson", *PARQUET_SUFFIXES)
ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d\d")  # what a spreadsheet makes of a long id

# The row's number in the file, then its value for each of ROLES. None is an absent column.
Row = tuple[int, str | None, str | None, str | None, str | None]
Pick = Callable[[Sequence[str]], list[int | None]]  # from a header to where the wanted columns are
BY_FOLDER = "\0folder"  # in place of a group's name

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


def read_rows(file: IO[bytes], suffix: str, columns: Columns, grouped: bool) -> Iterator[Row]:
    if suffix in PARQUET_SUFFIXES:
        yield from _parquet_rows(file, columns, grouped)
        return

    def pick(header: Sequence[str]) -> list[int | None]:
        return _positions(header, columns, grouped)

    with _as_text(file) as text:
        if suffix in (".jsonl", ".ndjson"):
            yield from _json_rows(text, pick)
            return
        head = list(islice(text, _MAX_TITLE_LINES))
        if _is_list(head, columns):
            yield from _listed_rows(chain(head, text))
        else:
            yield from _delimited_rows(head, text, "path", ROLES, columns, pick)


def read_table(
    file: IO[bytes], suffix: str, key: str, roles: Sequence[str]
) -> Iterator[tuple[Any, ...]]:
    """Any other table that people save as they do manifests. Its column `key` must be there."""
    exact = {role: role for role in roles}

    def pick(header: Sequence[str]) -> list[int | None]:
        if position(header, key, exact) is None:
            raise CosalError(f"it has no '{key}' column; those found are: {', '.join(header)}")
        return [position(header, role, exact) for role in roles]

    if suffix in PARQUET_SUFFIXES:
        yield from _parquet_rows(file, {}, False, pick)
        return
    with _as_text(file) as text:
        if suffix in (".jsonl", ".ndjson"):
            yield from _json_rows(text, pick)
        else:
            head = list(islice(text, _MAX_TITLE_LINES))
            yield from _delimited_rows(head, text, key, roles, exact, pick)


@contextmanager
def _as_text(file: IO[bytes]) -> Iterator[IO[str]]:
    try:
        yield io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    except UnicodeDecodeError:
        raise CosalError("it is not UTF-8 text; save it as UTF-8 ('CSV UTF-8')") from None


def _positions(header: Sequence[str], columns: Columns, grouped: bool) -> list[int | None]:
    found = [position(header, role, columns, grouped or role == "path") for role in ROLES]
    for role, at in zip(ROLES, found, strict=True):
        if at is None and (role in ("path", *columns) or (role == "group" and grouped)):
            raise lacking(role, header, columns)
    return found


def _is_list(head: list[str], columns: Columns) -> bool:
    """Whether it is only paths or URLs, one a line."""
    lines = [line.strip() for line in head if line.strip() and not line.startswith("#")]
    are_files = (is_url(line) or is_input(f"x{line.strip(chr(34))}") for line in lines)
    return not columns and bool(lines) and all(are_files)


def _listed_rows(lines: Iterable[str]) -> Iterator[Row]:
    """Each folder is a group."""
    for number, line in enumerate(lines, 1):
        if (path := line.strip().strip('"')) and not line.startswith("#"):
            yield number, path, BY_FOLDER, None, None


def _find_header(
    lines: list[str], key: str, roles: Sequence[str], columns: Columns
) -> tuple[int, str]:
    """The line and separator that show most of our columns. Spreadsheets add titles above."""
    best, most = (0, ","), (False, 0, 0)
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            found = {role: position(cells, role, columns, False) is not None for role in roles}
            # With no column of ours, it is the first line of several, for an error to list them.
            merit = found[key], sum(found.values()), len(cells) > 1
            if merit > most:
                best, most = (number, separator), merit
    return best


def _delimited_rows(
    head: list[str], text: IO[str], key: str, roles: Sequence[str], columns: Columns, pick: Pick
) -> Iterator[Any]:
    skipped, reader = 0, csv.reader([])
    try:
        skipped, separator = _find_header(head, key, roles, columns)
        lines = chain(head[skipped:], text)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        positions = pick(header := next(reader, []))
        width = max(index for index, name in enumerate(header) if name.strip()) + 1
        title = header[positions[0] or 0].strip(" \t\xa0\ufeff\"'").casefold()
        for cells in reader:
            line = skipped + reader.line_num
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise CosalError(
                        f"row {line} has more cells than the header; "
                        f"put quotes around a value that holds {separator!r}"
                    )
                cells += [""] * (width - len(cells))
            values = [None if at is None else cells[at].strip() for at in positions]
            # Joining two files repeats the header.
            if any(values) and (values[0] or "").lstrip("\ufeff").casefold() != title:
                yield line, *values
    except csv.Error as error:
        raise CosalError(f"row {skipped + reader.line_num} is malformed: {error}") from None


def _json_rows(text: IO[str], pick: Pick) -> Iterator[Any]:
    # Numbers keep their spelling, so that group 1.10 is not group 1.1.
    parse = json.JSONDecoder(parse_int=str, parse_float=str).decode
    keys, positions = [""], list[int | None]()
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
            try:
                keys, positions = list(record), pick(list(record))
            except CosalError as error:
                raise CosalError(f"row {line}: {error}") from None
        yield line, *(None if at is None else _text(record[keys[at]], line) for at in positions)


def _is_too_deep(content: str) -> bool:
    if content.count("[") + content.count("{") <= _MAX_DEPTH:
        return False
    steps = (_DEPTH_STEPS[found[1] or ""] for found in _STRING_OR_BRACKET.finditer(content))
    return any(depth > _MAX_DEPTH for depth in accumulate(steps))


def _text(value: Any, line: int) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if value is not None and not isinstance(value, str):
        raise CosalError(f"row {line} has a {type(value).__name__} where text belongs")
    return (value or "").strip()


def _parquet_rows(
    file: IO[bytes], columns: Columns, grouped: bool, pick: Pick | None = None
) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet

    limit = max(_LEAST_LIMIT, _MAX_INFLATION * file.seek(0, io.SEEK_END))
    try:
        table = pyarrow.parquet.ParquetFile(file)
        batches = partial(_text_batches, table, limit=limit)
        yield from arrow_rows(table.schema_arrow, batches, columns, grouped, pick)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise CosalError(f"it is not a readable Parquet file: {error}") from None


def arrow_rows(
    schema: Any,
    batches: Callable[[list[str]], Iterable[Any]],
    columns: Columns,
    grouped: bool,
    pick: Pick | None = None,
) -> Iterator[Any]:
    """`batches(names)` gives at least the named columns."""
    from cosal_dask.io.sources.embedded import texts

    positions = pick(schema.names) if pick else _positions(schema.names, columns, grouped)
    wanted, line = [None if at is None else schema.names[at] for at in positions], 0
    for batch in batches(list(dict.fromkeys(filter(None, wanted)))):
        batch = batch.replace_schema_metadata(schema.metadata)
        for values in zip(
            *(texts(batch, n) if n else [None] * len(batch) for n in wanted), strict=True
        ):
            line += 1
            if any(values):
                yield line, *values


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
