"""Show what a store holds, how its runs went or are going, and each file that was skipped."""

import json
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from cosal_dask.cli.feedback import one_line

_RUNS_SHOWN = 10


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--json", action="store_true", help="as JSON, with every run")


def execute(arguments: Namespace) -> int:
    from cosal_dask.store import open_store

    store = open_store(arguments.store)
    runs = store.runs(None if arguments.json else _RUNS_SHOWN)
    status = {
        "store": store.files.name,
        "source": store.source,
        "settings": store.settings.model_dump(),
        "group_by": store.group_by,
        "images": len(store),
        "groups": len(store.groups),
        "running": any(run["state"] == "running" for run in runs),
        "runs": runs,
        "skipped": [
            {"group": group, **asdict(skip)}
            for group, skips in sorted(store.skipped.items())
            for skip in skips
        ],
    }
    print(json.dumps(status) if arguments.json else "\n".join(map(one_line, _describe(status))))
    return 0


def _describe(status: dict[str, Any]) -> Iterator[str]:
    yield f"{status['store']}: {status['images']:,} images in {status['groups']:,} groups"
    yield f"Method {status['settings']['method']}, from {status['source']}"
    yield ""
    row = "{:>5}  {:16}  {:11}  {:>8}  {:>10}  {:>10}  {:>8}  {:>8}"
    counts = ("Seconds", "Computed", "Unchanged", "Skipped", "Removed")
    yield row.format("Run", "Started", "State", *counts)
    for run in status["runs"]:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["started"]))
        names = ("seconds", "images", "images_unchanged", "images_skipped", "images_removed")
        figures = (f"{run.get(name, 0):,.0f}" for name in names)
        yield row.format(run["run"], started, run["state"], *figures)
    for run in status["runs"][-1:]:
        yield from _remarks(run)
    if status["skipped"]:
        yield ""
        yield f"Skipped files: {len(status['skipped']):,}"
    for skip in status["skipped"]:
        yield f"  {skip['id']}: {skip['cause']}{' (the next run tries again)' * skip['retry']}"


def _remarks(run: dict[str, Any]) -> Iterator[str]:
    if run["state"] == "running" and run["step"]:
        yield f"Now, on {run['host']}: the {run['step']} step"
    elif run["state"] == "running":
        done, planned, rate = run["images_tried"], run["images_planned"], run["images_per_second"]
        line = f"Now, on {run['host']}: {done:,} of {planned:,} images, {rate:,.0f} images/s"
        if not run["listed"]:
            line += ", still listing the source"
        elif rate:
            line += f", about {(planned - done) / rate / 60:,.0f} min left"
        yield line
    if run["state"] in ("crashed", "interrupted"):
        yield "The last run did not finish; the next goes on from where it stopped"
    if "error" in run:
        yield f"The last run failed: {run['error']}"
    yield from run.get("undone", ())
    for error in run.get("listing_errors", ()):
        yield f"Could not list {error['folder']}: {error['cause']}"
    if gone := run.get("groups_gone"):
        yield f"Groups gone from the source, and kept: {gone:,} ({', '.join(run['gone'][:5])})"
    if kept := run.get("parts_kept"):
        yield f"Parts no longer used, which a later run frees: {kept:,}"
