"""Score a store, or a folder of another method's maps, against true masks."""

import json
from argparse import ArgumentParser, Namespace

from cosal_dask.cli.feedback import name_left_out, one_line, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a store, or a folder of maps")
    parser.add_argument("masks", metavar="MASKS", help="a folder of <group>/<stem>.png")
    parser.add_argument("--resize", action="store_true", help="scale maps to their masks' size")
    parser.add_argument("--threads", type=int, metavar="N", help="default: one for each core")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def execute(arguments: Namespace) -> int:
    from cosal_dask.evaluation import evaluate
    from cosal_dask.evaluation.metrics import LABELS

    with progress_bar(None) as bar:
        scores = evaluate(
            arguments.store,
            arguments.masks,
            resize=arguments.resize,
            threads=arguments.threads,
            progress=bar.update,
        )
    if arguments.json:
        print(json.dumps(scores.to_json()))
    else:
        rows = [(one_line(group), figures) for group, figures in scores.groups.items()]
        rows.append(("overall", scores.overall))
        width = max(len(name) for name, _ in rows)
        print("group".ljust(width), " images", *(f"{label:>7}" for label in LABELS.values()))
        for name, figures in rows:
            values = (f"{figures[key]:{max(len(label), 7)}.4f}" for key, label in LABELS.items())
            print(name.ljust(width), f"{figures['images']:7}", *values)
    return name_left_out([(problem["id"], problem["cause"]) for problem in scores.problems])
