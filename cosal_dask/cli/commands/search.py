"""Find the stored images that are nearest to a query."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from cosal_dask.cli.feedback import one_line
from cosal_dask.cli.retrieval import add_by_argument
from cosal_dask.host.imports import start_kernels


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("store", metavar="STORE")
    add(
        "images",
        nargs="+",
        metavar="IMAGE",
        help="a path, a URL or a stored id; with several, it looks for what they have in common",
    )
    add("--box", type=_box, metavar="X,Y,WIDTH,HEIGHT", help="look for what is in this box")
    add_by_argument(parser)
    add("-k", type=int, default=10, help="how many hits; default: 10")
    add(
        "--shortlist",
        type=int,
        default=50,
        metavar="N",
        help="how many candidates are each paired with the query; default: 50",
    )
    add("--metric", help="order the shortlist by colour histograms, with a metric such as chi2")
    add("--picture", type=Path, metavar="FILE.png", help="draw the hits with their masks")
    add("--json", action="store_true", help="put the hits on stdout as JSON")


def _box(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not four numbers with commas between them") from None


def execute(arguments: Namespace) -> int:
    from cosal_dask.io.urls import redact
    from cosal_dask.search.picture import check_picture_path, draw_hits, query_pictures
    from cosal_dask.search.query import search_store
    from cosal_dask.store import open_store

    if arguments.picture:
        check_picture_path(arguments.picture)
    store, images = open_store(arguments.store), arguments.images
    start_kernels()
    options = {"shortlist": arguments.shortlist, "metric": arguments.metric, "by": arguments.by}
    hits = search_store(store, images, arguments.k, box=arguments.box, **options)
    if arguments.json:
        keys = "id", "distance", "pair_distance"
        listed = [{key: getattr(hit, key) for key in keys} for hit in hits]
        query = [redact(image) for image in images] if images[1:] else redact(images[0])
        print(json.dumps({"query": query, "hits": listed}))
    else:
        for rank, hit in enumerate(hits, 1):
            print(f"{rank}\t{hit.distance:.4f}\t{one_line(hit.id)}")
    if arguments.picture:
        draw_hits(
            query_pictures(store, images, arguments.box), hits, arguments.picture, store.source
        )
    return 0
