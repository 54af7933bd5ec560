"""The `cosal` command: argument parsing and printing, nothing else."""

import argparse
import atexit
import gc
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from cosal_dask import __version__
from cosal_dask.cli import commands
from cosal_dask.errors import CosalError, UsageError

CLOSED_PIPE = 141  # what shells report for any other program


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cosal", description="Find the object that each group of images has in common."
    )
    parser.add_argument("--version", action="version", version=f"cosal-dask {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{found.name}")
        subparser = subparsers.add_parser(
            found.name, help=command.__doc__, description=command.__doc__
        )
        command.add_arguments(subparser)
        subparser.set_defaults(execute=command.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # ids hold more than some terminals do
    # Imports and a listing make many objects and little garbage; at exit none is worth collecting.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        status = int(arguments.execute(arguments))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE
    except (CosalError, OSError) as error:
        print(f"cosal: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("cosal: interrupted", file=sys.stderr)
        return 1
