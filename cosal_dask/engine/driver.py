"""One run, from start to end."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from cosal_dask.analysis import device_for, revision_of
from cosal_dask.collection import Group, Source, describe_error, open_source
from cosal_dask.engine import follow_up
from cosal_dask.engine.computing import Computation, Workers
from cosal_dask.engine.job import Job, PathLike, make_job
from cosal_dask.engine.planning import each_alone
from cosal_dask.engine.settling import settle
from cosal_dask.engine.summary import Summary
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.originals import is_same_collection
from cosal_dask.settings import Method
from cosal_dask.store.claim import check_destination, stored_recipe
from cosal_dask.store.files import open_files
from cosal_dask.store.log import Recipe
from cosal_dask.store.verification import ALONE
from cosal_dask.store.writer import StoreWriter

if TYPE_CHECKING:
    from distributed import Client


def run(
    source: PathLike,
    store: PathLike,
    method: Method | None = None,
    client: "Client | None" = None,
    *,
    progress: bool = True,
    **options: Any,
) -> Summary:
    """Compute the new and changed groups of `source` into `store`.

    The method and its settings default to the store's own and, in a new store, to "semantic".

    It runs on `client` if one is given, and else on a cluster of its own. `options` are the keys
    of a job file (`workers=4`, `prune=True`) and the fields of `Settings` (`smoothness=1.0`).
    Files that cannot be used are listed in the result's `skipped`, and raise nothing.
    """
    if client is not None and any(options.get(key) for key in ("cluster", "scheduler", "workers")):
        raise UsageError("give a client, or the cluster to start, not both")
    return run_job(make_job(source=source, store=store, method=method, **options), client, progress)


def run_job(job: Job, client: "Client | None" = None, progress: bool = True) -> Summary:
    files = open_files(job.store)
    if stored := stored_recipe(files):
        job = job.continuing(stored)
    own_files = [files.location, *filter(None, [job.report])]
    source = open_source(job.source, own_files, job.group_by == "folder", job.settings.frame_step)
    summary = Summary(source.name, files.name, job.settings.method)
    revision = revision_of(job.settings)
    workers = Workers(job, client)
    if job.device == "cuda" and workers.are_local:
        device_for(job.settings, job.device)
    groups: Iterable[Group] = source.groups()
    groups = chain([next(iter(groups))], groups)  # an empty source is refused before any writing
    if job.settings.frames:
        groups = (replace(group, video=True) for group in groups)
    is_other = stored is not None and not is_same_collection(files.location, source)

    with closing(workers), _claimed(job, revision, summary, is_other) as writer:
        regrouped: set[str] = set()
        if job.group_by == "similarity":
            groups, regrouped = _regroup(job, revision, source, groups, workers, progress)
        elif job.group_by == "none":
            groups = each_alone(groups)
        errors = Computation(job, writer, summary, workers, progress).run(groups)
        summary.left_out = dict(source.left_out.most_common())
        writer.drop_regrouped(regrouped)
        settle(job, writer, source.errors + errors, summary)
        follow_up.update_distances(job, summary, workers, progress)
    # Afterwards, so that it shows this run as finished.
    follow_up.write_report(job, summary, writer)
    return summary


@contextmanager
def _claimed(
    job: Job, revision: str, summary: Summary, is_other: bool = False
) -> Iterator[StoreWriter]:
    recipe = Recipe.of(job.settings, job.group_by, revision)
    files = open_files(job.store)
    writer = StoreWriter(files, recipe, summary.source, job.overwrite, summary.to_record, is_other)
    ending = {"state": "interrupted"}
    try:
        summary.run = writer.claim.identity["run"]
        yield writer
        ending = {"state": "failed" if summary.undone else "finished"}
    except Exception as error:
        ending = {"state": "failed", "error": describe_error(error)}
        raise
    finally:
        summary.tick()
        writer.claim.release(**ending)


def _regroup(
    job: Job,
    revision: str,
    source: Source,
    listing: Iterable[Group],
    workers: Workers,
    progress: bool,
) -> tuple[list[Group], set[str]]:
    """Groups of similar images, and the ids in them.

    A missing image changes the groups of others, so only a source that seems whole is regrouped.
    """
    from cosal_dask.engine.grouping import group_by_similarity

    listing = list(listing)
    for error in source.errors:
        raise CosalError(f"cannot list {error.folder} ({error.cause}), so nothing was regrouped")

    def compute_alone(groups: Iterator[Group], location: str) -> None:
        recipe = Recipe.of(job.settings, "none", revision)
        root = check_destination(open_files(location))
        overwrite = job.overwrite or bool(root and Recipe.from_json(root).differences(recipe))
        own = {"store": location, "group_by": "none", "prune": True, "keep_hours": 0}
        alone = job.model_copy(update=own | {"overwrite": overwrite})
        summary = Summary(source.name, open_files(location).name, job.settings.method)
        with _claimed(alone, revision, summary) as writer:
            errors = Computation(alone, writer, summary, workers, progress).run(groups)
            settle(alone, writer, errors, summary)
        for refusal in summary.undone[:1]:
            raise CosalError(f"nothing was regrouped: {refusal.partition(': ')[2]}")

    if not workers.are_local:
        workers.connect()
    found = group_by_similarity(
        listing,
        f"{open_files(job.store).location}/{ALONE}",
        compute_alone,
        device=job.device,
        cluster=job.cluster,
        client=workers.client,
        progress=progress,
    )
    return found.groups, found.ids
