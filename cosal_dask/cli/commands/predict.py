"""Find a learned object in new images."""

from argparse import ArgumentParser, Namespace

from cosal_dask.cli.feedback import progress_bar, report_export


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="from cosal learn")
    parser.add_argument("source", metavar="SOURCE", help="an image, folder, manifest or video")
    parser.add_argument("folder", metavar="FOLDER", help="gets <group>/<stem>.png")
    parser.add_argument(
        "--what", choices=["maps", "masks", "cutouts"], default="maps", help="default: maps"
    )
    parser.add_argument("--crop", action="store_true", help="trim each cutout to its object")
    parser.add_argument("--rounds", type=int, metavar="N", help="of context; default: all")
    parser.add_argument("--threads", type=int, metavar="N", help="default: one for each core")


def execute(arguments: Namespace) -> int:
    from cosal_dask.learning import predict

    with progress_bar(None) as bar:
        done = predict(
            arguments.model,
            arguments.source,
            arguments.folder,
            arguments.what,
            rounds=arguments.rounds,
            crop=arguments.crop,
            threads=arguments.threads,
            progress=bar.update,
        )
    return report_export(done, arguments.what, arguments.folder)
