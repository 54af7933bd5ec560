"""Write a row for each image: its mask's quality and box, and a better group if it is misfiled."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("file", type=Path, metavar="FILE", help="ends with .parquet or .csv")


def execute(arguments: Namespace) -> int:
    from cosal_dask.store import open_store
    from cosal_dask.store.table import NOTE, check_table_path, write_table

    check_table_path(arguments.file)
    write_table(table := open_store(arguments.store).table(), arguments.file)
    if note := (table.schema.metadata or {}).get(NOTE):
        print(note.decode(), file=sys.stderr)
    print(f"Wrote {len(table):,} rows to {arguments.file}", file=sys.stderr)
    return 0
