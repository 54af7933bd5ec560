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
        verification = verify(arguments.store, show)
    if arguments.json:
        print(json.dumps(asdict(verification)))
    elif not verification.faults:
        print(f"Sound: {verification.images:,} images in {verification.parts:,} parts")
    else:
        for path, fault in verification.faults.items():
            print(f"{fault}: {path}")
        for group in verification.groups:
            print(one_line(f"to be computed again: {group}"))
    if verification.faults:
        outlook = "The next `cosal run` repairs the store"
        if verification.unrecorded:
            outlook = f"The next run will not know: {verification.unrecorded}"
        print(f"Bad files: {len(verification.faults):,}. {outlook}", file=sys.stderr)
    return 1 if verification.faults else 0
