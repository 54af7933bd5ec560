"""Run the real job on a small generated collection, and write a picture and a report of it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="FOLDER", nargs="?", type=Path, default="demo", help="default: demo"
    )


def execute(arguments: Namespace) -> int:
    from cosal_dask.demo import run_demo

    demo = run_demo(arguments.folder)
    if scores := demo.report.scores:
        figures = scores.overall
        print(
            f"{figures['images']} photos in {len(scores.groups)} groups: "
            f"max-F {figures['max_f']:.3f}, mask IoU {figures['iou']:.3f}"
        )
    for name, path in demo.paths.items():
        print(f"  {name:11} {path}")
    return 0
