"""Find the stored images that are nearest to a new one."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cosal_dask.cli.feedback import one_line
from cosal_dask.host.imports import start_kernels


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("store", metavar="STORE")
    add("image", metavar="IMAGE", help="a path or a URL")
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


def execute(arguments: Namespace) -> int:
    from cosal_dask.io.urls import redact
    from cosal_dask.search.picture import check_picture_path, draw_hits
    from cosal_dask.search.query import search_store
    from cosal_dask.store import open_store

    if arguments.picture:
        check_picture_path(arguments.picture)
    store, image = open_store(arguments.store), arguments.image
    start_kernels()
    options = {"shortlist": arguments.shortlist, "metric": arguments.metric}
    hits = search_store(store, image, arguments.k, **options)
    if arguments.json:
        keys = "id", "distance", "pair_distance"
        listed = [{key: getattr(hit, key) for key in keys} for hit in hits]
        print(json.dumps({"query": redact(image), "hits": listed}))
    else:
        for rank, hit in enumerate(hits, 1):
            print(f"{rank}\t{hit.distance:.4f}\t{one_line(hit.id)}")
    if arguments.picture:
        draw_hits(image, hits, arguments.picture, store.source)
    return 0
