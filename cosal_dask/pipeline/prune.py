"""The end of a run: what is gone from the source, what may be deleted, and what may be replaced."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from cosal_dask.io.sources.base import ListingError
from cosal_dask.pipeline.config import Job
from cosal_dask.pipeline.summary import Summary
from cosal_dask.store.commit.writer import StoreWriter

# Losing more of a store than this at once looks more like a missing volume than like intent.
MOST_PRUNED = 0.25
FEW_IMAGES = 100  # so many may always leave their groups in a run that does not prune


def loss_refusal(job: Job, lost: int, stored: int) -> str:
    """Why so many images may not leave the store, if they may not."""
    if job.force or lost <= max(MOST_PRUNED * stored, 0 if job.prune else FEW_IMAGES):
        return ""
    return (
        f"{lost:,} of the {stored:,} stored images are gone from the source, "
        f"which is over {MOST_PRUNED:.0%}. If that is meant, add --force"
    )


def settle(job: Job, writer: StoreWriter, errors: Sequence[ListingError], summary: Summary) -> None:
    summary.listing_errors = [asdict(error) for error in errors]
    gone = writer.gone()
    summary.gone = sorted(group for group, images in gone.items() if images)
    summary.skipped = [
        {"group": group, **asdict(skip)}
        for group, skips in sorted(writer.index.skipped.items())
        if group not in gone
        for skip in skips
    ]
    summary.images_skipped = len(summary.skipped)
    if writer.is_staged:
        if refusal := _switch_refusal(job, writer, summary):
            summary.undone.append(
                f"The new results are held back, and the old ones stand: {refusal}"
            )
        else:
            writer.switch()
    if not (errors or summary.groups_shrunk):
        _prune(job, writer, gone, summary)
    if not writer.is_staged:
        summary.images_removed = writer.images_lost()
        writer.compact()
    summary.parts_freed, summary.parts_kept = writer.tidy(job.keep_hours * 3600)


def _switch_refusal(job: Job, writer: StoreWriter, summary: Summary) -> str:
    if summary.listing_errors:
        return "the source was not listed whole"
    lost, stored, groups = writer.lost_by_switch()
    too_much = loss_refusal(job.model_copy(update={"prune": True}), lost, stored)
    if lost and (too_much or not job.prune):
        return (
            f"{lost:,} of the {stored:,} stored images are gone from the source or cannot be read; "
            f"add {'--prune --force' if too_much else '--prune'} to give them up"
        )
    refusal = loss_refusal(job, writer.images_lost(), stored)
    return refusal or _mount_refusal(job, writer, Path(summary.source), groups)


def _prune(job: Job, writer: StoreWriter, gone: dict[str, int], summary: Summary) -> None:
    if job.prune:
        refusal = loss_refusal(job, sum(gone.values()), writer.images_before)
        refusal = refusal or _mount_refusal(job, writer, Path(summary.source), summary.gone)
        if not refusal:
            writer.drop(gone)
            summary.pruned, summary.gone = summary.gone, []
            return
        summary.undone.append(f"Nothing was pruned: {refusal}")
    writer.drop(group for group, images in gone.items() if not images)


def _mount_refusal(job: Job, writer: StoreWriter, source: Path, gone: Iterable[str]) -> str:
    """A bare mount point is an empty folder that held others, or that has not changed since."""
    if job.force or not source.is_dir():
        return ""
    before = writer.previous_start()
    for group in gone:
        own = source / group
        folder = next(folder for folder in (own, *own.parents) if folder.exists())
        if folder.is_dir() and (folder != own or folder.stat().st_mtime < before):
            with os.scandir(folder) as entries:
                if not any(entries):
                    return (
                        f"{folder} is empty, as if its volume were not mounted. "
                        "If its images are gone for good, remove it or add --force"
                    )
    return ""
