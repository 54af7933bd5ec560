"""Write maps, masks, cutouts or COCO annotations at each image's own size."""

import sys
from argparse import ArgumentParser, Namespace

from cosal_dask.cli.feedback import name_left_out, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("folder", metavar="FOLDER", help="gets <group>/<stem>.png, or coco.json")
    parser.add_argument("--what", choices=["maps", "masks", "cutouts", "coco"], default="maps")
    parser.add_argument("--source", help="where the images are, if they have moved")
    parser.add_argument(
        "--no-snap",
        dest="snap",
        action="store_false",
        help="do not move the masks' edges onto the images'; masks then need no source",
    )
    parser.add_argument("--threads", type=int, metavar="N", help="default: one for each core")


def execute(arguments: Namespace) -> int:
    from cosal_dask.export import export
    from cosal_dask.store import open_store

    store = open_store(arguments.store)
    with progress_bar(len(store)) as bar:
        done = export(
            store,
            arguments.folder,
            arguments.what,
            source=arguments.source,
            snap=arguments.snap,
            threads=arguments.threads,
            progress=bar.update,
        )
    status = name_left_out(list(done.skipped.items()))
    print(f"Exported {done.written:,} images to {arguments.folder}", file=sys.stderr)
    return status
