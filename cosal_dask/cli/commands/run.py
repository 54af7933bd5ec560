"""Compute maps, masks and distances for the new and changed groups of a collection."""

import json
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cosal_dask.cli.clusters import add_cluster_arguments, driving
from cosal_dask.cli.feedback import one_line
from cosal_dask.errors import UsageError

if TYPE_CHECKING:
    from cosal_dask.pipeline.summary import Summary

_NAMED = 20


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source", metavar="SOURCE", nargs="?", help="a folder, a manifest or shards, by path or URL"
    )
    add("store", metavar="STORE", nargs="?", help="where the results go, by path or URL")
    add("--job", metavar="FILE", help="take all that the flags leave open from a job file")
    add("--method", help="such as fused or cluster; default: the store's own, or else semantic")
    add(
        "--set",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="one of the method's settings, such as size=336 or smoothness=1",
    )
    add(
        "--column",
        metavar="ROLE=NAME",
        action="append",
        default=[],
        help="which column of the source is the path, image, group, id or version",
    )
    add("--hints", metavar="FILE", help="points, boxes or masks that say which object is meant")
    switch = BooleanOptionalAction
    add("--frames", action=switch, help="each folder holds the frames of a video, not photos")
    add("--frame-step", type=int, metavar="N", help="take every N-th frame of a video; default: 1")
    add(
        "--group-by",
        choices=["folder", "none", "similarity"],
        help="default: the store's own, or else folder",
    )
    add_cluster_arguments(parser)
    add("--prune", action=switch, help="delete the groups that are gone from the source")
    add("--force", action=switch, help="drop images even if the source looks half mounted")
    add(
        "--keep-hours",
        type=float,
        metavar="H",
        help="how long replaced results stay on disk for open readers; default: 6",
    )
    add("--overwrite", action=switch, help="compute everything anew, with any settings")
    add("--distances", action=switch, help="then bring each image's neighbours up to date")
    add("--report", metavar="FILE.html", help="then write a report")
    add("--json", action="store_true", help="put the summary on stdout")


def execute(arguments: Namespace) -> int:
    if not arguments.job and not (arguments.source and arguments.store):
        raise UsageError("give SOURCE and STORE, or --job FILE")
    if not all("=" in setting for setting in arguments.set):
        raise UsageError("--set takes NAME=VALUE")
    if not all("=" in column for column in arguments.column):
        raise UsageError("--column takes ROLE=NAME")
    is_local = not (arguments.job or arguments.cluster or arguments.scheduler)
    with driving(is_local):
        from cosal_dask.pipeline.config import make_job
        from cosal_dask.pipeline.run import run_job

        own = ("job", "set", "column", "json", "execute")
        given = {name: value for name, value in vars(arguments).items() if name not in own}
        settings = dict(setting.split("=", 1) for setting in arguments.set)
        columns = dict(column.split("=", 1) for column in arguments.column) or None
        summary = run_job(make_job(arguments.job, settings=settings, columns=columns, **given))
    for line in _describe(summary):
        print(one_line(line), file=sys.stderr)
    if arguments.json:
        print(json.dumps(summary.to_json()))
    return summary.exit_status


def _describe(summary: "Summary") -> Iterator[str]:
    for skip in summary.skipped[:_NAMED]:
        yield f"Skipped {skip['id']}: {skip['cause']}"
    if (more := len(summary.skipped) - _NAMED) > 0:
        yield f"Skipped {more:,} more; `cosal status` lists them all"
    if summary.left_out:
        kinds = [f"{count:,} {kind or 'with none'}" for kind, count in summary.left_out.items()]
        files = _count(sum(summary.left_out.values()), "file")
        yield f"Left out for their extension: {files} ({_some(kinds)})"
    if summary.groups_held:
        yield f"Groups left as they were until their files can be read: {summary.groups_held:,}"
    for error in summary.listing_errors[:_NAMED]:
        yield f"Cannot list {error['folder']}: {error['cause']}"
    if summary.listing_errors:
        yield f"Not listed whole: {len(summary.listing_errors):,}. Nothing was deleted"
    if summary.gone:
        advice = "" if summary.listing_errors or summary.undone else "; --prune deletes them"
        yield f"Gone from the source, and kept: {_groups(summary.gone)}{advice}"
    if summary.pruned:
        yield f"Gone from the source, and pruned: {_groups(summary.pruned)}"
    if summary.parts_freed:
        yield f"Freed {_count(summary.parts_freed, 'part')} that no group used any more"
    yield _outcome(summary)
    yield from summary.steps
    yield from summary.undone


def _outcome(summary: "Summary") -> str:
    line = f"{summary.store}: nothing to compute"
    if summary.groups_planned:
        images = _count(summary.images + summary.images_resumed, "image")
        line = f"{summary.store}: computed {images} in {_count(summary.groups, 'group')}"
    if summary.groups == summary.groups_planned and (
        changed := summary.groups - summary.groups_new
    ):
        line += f" ({summary.groups_new:,} new, {changed:,} changed)"
    line += f"; {_count(summary.images_unchanged, 'image')} unchanged"
    line += f", {summary.images_skipped:,} skipped, {summary.images_removed:,} removed"
    line += f"; {summary.seconds:.1f} s"
    if summary.images:
        workers = _count(summary.workers, f"{summary.device} worker")
        rate = summary.images_per_second
        line += f", {rate:,.{int(rate < 10)}f} images/s on {workers}"
    return line


def _groups(names: list[str]) -> str:
    return f"{_count(len(names), 'group')} ({_some(names)})"


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
