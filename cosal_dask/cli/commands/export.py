"""Write maps, masks, cutouts, annotations or overlay videos, at full size."""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext

from cosal_dask.cli.clusters import add_cluster_arguments, driving
from cosal_dask.cli.feedback import progress_bar, report_export


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("folder", metavar="FOLDER", help="where the files go, by path or URL")
    parser.add_argument(
        "--what",
        default="maps",
        help="such as maps (the default), masks, cutouts, coco, yolo or overlay",
    )
    parser.add_argument("--crop", action="store_true", help="trim each cutout to its object")
    add = parser.add_argument
    add("--background", metavar="COLOUR", help="put each cutout on a colour, such as white")
    add(
        "--pad",
        type=float,
        metavar="SHARE",
        help="put it in a square with this margin, such as 0.1",
    )
    add("--instances", action="store_true", help="give each separate object its own annotation")
    add("--polygons", action="store_true", help="give COCO's masks as polygons")
    add("--refine", choices=["sam"], help="have SAM 2.1 draw the edges: seconds an image on a CPU")
    add("--rebuild", action="store_true", help="write even the files that are up to date")
    add_cluster_arguments(parser, with_device=False)
    parser.add_argument("--source", help="where the images are, if they have moved")
    parser.add_argument(
        "--no-snap",
        dest="snap",
        action="store_false",
        help="do not move the masks' edges onto the images'; masks then need no source",
    )
    parser.add_argument("--threads", type=int, metavar="N", help="default: one for each core")


def execute(arguments: Namespace) -> int:
    from cosal_dask.cluster.config import make_cluster
    from cosal_dask.export import export
    from cosal_dask.export.formats import FORMATS
    from cosal_dask.store import open_store

    options = dict(vars(arguments))
    del options["execute"]
    place = [options.pop(name) for name in ("cluster", "scheduler", "workers")]
    cluster = None if place == [None] * 3 else make_cluster(*place)
    store = open_store(options.pop("store"))
    groups = store.videos if arguments.what == "overlay" else store.groups
    total = sum(store.group_sizes.get(group, 0) for group in groups)
    with driving() if cluster else nullcontext(), progress_bar(total) as bar:
        done = export(store, **options, cluster=cluster, progress=bar.update)
    return report_export(done, FORMATS[arguments.what].label, arguments.folder)
