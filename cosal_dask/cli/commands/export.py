"""Write maps, masks, cutouts, COCO annotations or overlay videos, at full size."""

from argparse import ArgumentParser, Namespace

from cosal_dask.cli.feedback import progress_bar, report_export


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument(
        "folder", metavar="FOLDER", help="gets <group>/<stem>.png, coco.json or <video>/overlay.mp4"
    )
    parser.add_argument(
        "--what", default="maps", help="such as maps (the default), masks, cutouts, coco or overlay"
    )
    parser.add_argument("--crop", action="store_true", help="trim each cutout to its object")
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
    from cosal_dask.export.formats import FORMATS
    from cosal_dask.store import open_store

    store = open_store(arguments.store)
    chosen = FORMATS.get(arguments.what)  # `export` names the choices if there is none
    groups = store.videos if chosen and chosen.of_videos else store.groups
    with progress_bar(sum(store.group_sizes.get(group, 0) for group in groups)) as bar:
        done = export(
            store,
            arguments.folder,
            arguments.what,
            source=arguments.source,
            snap=arguments.snap,
            crop=arguments.crop,
            threads=arguments.threads,
            progress=bar.update,
        )
    return report_export(done, FORMATS[arguments.what].label, arguments.folder)
