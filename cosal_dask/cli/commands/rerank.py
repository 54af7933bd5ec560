"""Rerank another engine's TREC run file by the robust distance."""

import sys
from argparse import ArgumentParser, Namespace

from cosal_dask.cli.feedback import counting, one_line
from cosal_dask.cli.retrieval import add_by_argument


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("store", metavar="STORE")
    add("run_file", metavar="RUN_FILE", help="`query Q0 image rank score tag`; %%20 for a space")
    add("-o", "--output", required=True, metavar="RUN_FILE", help="the reranked run")
    add("--queries", metavar="SOURCE", help="a folder or manifest of queries that are not stored")
    add(
        "--keep",
        type=float,
        metavar="WEIGHT",
        help="the weight of the run's own order, 1 being about the distance's; "
        "default: 0.6 for a query where the two agree beyond chance, or else 0",
    )
    add("--metric", help="compare colour histograms instead, by a metric such as chi2")
    add_by_argument(parser)


def execute(arguments: Namespace) -> int:
    from cosal_dask.search.run_files import rerank_run

    with counting("queries") as show:
        files = arguments.store, arguments.run_file, arguments.output, arguments.queries
        options = {"keep": arguments.keep, "metric": arguments.metric, "by": arguments.by}
        done = rerank_run(*files, **options, progress=show)
    lines = [f"Unknown image {name}: put after the known ones" for name in done.unknown_images]
    lines += [f"Query {name} keeps its order: {why}" for name, why in done.unknown_queries.items()]
    for line in lines:
        print(one_line(line), file=sys.stderr)
    counts = f"{len(done.unknown_queries):,} queries and {len(done.unknown_images):,} images"
    unknown = f"; unknown: {counts}" if lines else ""
    print(f"Reranked {done.queries:,} queries into {arguments.output}{unknown}", file=sys.stderr)
    return 3 if lines else 0
