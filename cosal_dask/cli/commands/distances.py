"""Save each image's nearest neighbours in the whole store, or bring them up to date."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from cosal_dask.cli.clusters import add_cluster_arguments, driving
from cosal_dask.cli.feedback import one_line
from cosal_dask.cli.retrieval import add_by_argument


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("store", metavar="STORE")
    add("--top-k", type=int, default=100, metavar="K", help="default, and the least kept: 100")
    add("--dense", action="store_true", help="also write the N x N matrix, up to 65,536 images")
    add("--metric", help="for the dense matrix: compare colour histograms by a metric such as chi2")
    add_by_argument(parser)
    add("--rebuild", action="store_true", help="use nothing that was saved before")
    add_cluster_arguments(parser)
    add("--json", action="store_true", help="put the summary on stdout")


def execute(arguments: Namespace) -> int:
    with driving():
        from cosal_dask.cluster.config import make_cluster
        from cosal_dask.search.update import update_distances

        summary = update_distances(
            arguments.store,
            arguments.top_k,
            arguments.dense,
            arguments.metric,
            by=arguments.by,
            device=arguments.device or "auto",
            cluster=make_cluster(arguments.cluster, arguments.scheduler, arguments.workers),
            rebuild=arguments.rebuild,
        )
    print(one_line(str(summary)), file=sys.stderr)
    if arguments.json:
        print(json.dumps(asdict(summary)))
    return 0
