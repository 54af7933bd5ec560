"""Write one self-contained HTML page that shows a store's results."""

import sys
from argparse import ArgumentParser, Namespace

from cosal_dask.cli.feedback import name_left_out


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("file", metavar="FILE.html")
    parser.add_argument("--masks", help="true masks, for scores and precision-recall curves")
    parser.add_argument("--source", help="where the images are, if they have moved")


def execute(arguments: Namespace) -> int:
    from cosal_dask.report.page import write_report

    report = write_report(
        arguments.store, arguments.file, masks=arguments.masks, source=arguments.source
    )
    for note in report.notes:
        print(note, file=sys.stderr)
    problems = report.scores.problems if report.scores else []
    status = name_left_out([(problem["id"], problem["cause"]) for problem in problems])
    print(f"Wrote {arguments.file}", file=sys.stderr)
    return status
