"""Read a whole store to find missing and damaged chunks; the next run recomputes them."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from cosal_dask.cli.feedback import counting, one_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--json", action="store_true", help="put the findings on stdout as JSON")


def execute(arguments: Namespace) -> int:
    from cosal_dask.store.verification import verify

    with counting("parts") as show:
        verdict = verify(arguments.store, show)
    if arguments.json:
        print(json.dumps(asdict(verdict)))
    elif not verdict.faults:
        print(f"Sound: {verdict.images:,} images in {verdict.parts:,} parts")
    else:
        for path, fault in verdict.faults.items():
            print(f"{fault}: {path}")
        for group in verdict.groups:
            print(one_line(f"to be computed again: {group}"))
    if verdict.faults:
        outlook = "The next `cosal run` repairs the store"
        if verdict.unrecorded:
            outlook = f"The next run will not know: {verdict.unrecorded}"
        print(f"Bad files: {len(verdict.faults):,}. {outlook}", file=sys.stderr)
    return 1 if verdict.faults else 0
