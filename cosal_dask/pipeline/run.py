"""One run, from start to end."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Literal, Unpack

from cosal_dask.analysis.analyser import device_for
from cosal_dask.cluster.config import PathLike
from cosal_dask.cluster.executor import Executor
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.io.filesystem import absolute
from cosal_dask.io.hints import HintsLike, by_id
from cosal_dask.io.sources.base import IN_MEMORY, Group, Source
from cosal_dask.io.sources.choice import SourceLike, open_source
from cosal_dask.io.urls import describe_error, printable, redact
from cosal_dask.kernels.devices import DeviceName
from cosal_dask.pipeline.compute import Computation
from cosal_dask.pipeline.config import Export, Job, make_job
from cosal_dask.pipeline.hints import choose_hints, unused_hints
from cosal_dask.pipeline.listing import Adapter, prepare
from cosal_dask.pipeline.plan import each_alone
from cosal_dask.pipeline.prune import settle
from cosal_dask.pipeline.summary import Summary
from cosal_dask.settings import Keywords, Settings
from cosal_dask.store.commit.claim import check_destination, stored_recipe
from cosal_dask.store.commit.log import Log, Recipe
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.derived.sources import keep_hints, with_kept_indexes
from cosal_dask.store.files import Files
from cosal_dask.store.originals import is_same_collection
from cosal_dask.store.verification import ALONE
from cosal_dask.store.zarr.metadata import DamagedError

if TYPE_CHECKING:
    from distributed import Client


def run(
    source: SourceLike,
    store: PathLike,
    method: str | None = None,
    client: "Client | None" = None,
    *,
    columns: Mapping[str, str] | None = None,
    hints: HintsLike | None = None,
    group_by: Literal["folder", "none", "similarity"] | None = None,
    device: DeviceName | None = None,
    workers: int | None = None,
    cluster: PathLike | Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    prune: bool = False,
    force: bool = False,
    keep_hours: float | None = None,
    file_timeout_seconds: float | None = None,
    distances: bool | Mapping[str, Any] | None = None,
    export: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    report: PathLike | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
    progress: bool = True,
    **keywords: Unpack[Keywords],
) -> Summary:
    """Compute the new and changed groups of a collection into a store.

    Parameters
    ----------
    source : path, URL, pandas DataFrame or Arrow table
        A folder, a manifest, shards or a video. A pattern such as "shards/*.tar" names several.
    store : path or URL
        Where the results go.
    columns : mapping, optional
        Which of the source's columns is the "path", "image", "group", "id" or "version".
    hints : path, URL or list of dict, optional
        Points, boxes or masks that say which object a group means. They replace the store's own,
        which otherwise stay in force.
    method, settings, **keywords
        The method and the fields of `Settings`. They default to the store's own, and in a new store
        to those of `Settings`.
    client : distributed.Client, optional
        A cluster of your own. Without one, `workers`, `cluster` or `scheduler` say what to use.
    group_by : {"folder", "none", "similarity"}, optional
        What makes a group. The default is the store's own choice, or else "folder".
    device : {"auto", "cpu", "cuda"}, optional
        "auto" takes GPUs if there are any and the job is large enough.
    overwrite, prune, force : bool
        Compute everything anew; delete groups that are gone; do so even if very many are.
    keep_hours, file_timeout_seconds : float, optional
        How long replaced results stay for open readers (6), and one file may take to read (120).
    distances, export, report : optional
        Steps that follow: True or the arguments of `update_distances`; those of `export`, or a list
        of such; and an HTML file to write.
    progress : bool
        Whether to show progress on stderr.

    Returns
    -------
    Summary
        Files that cannot be used are listed in its `skipped`, and raise nothing.

    Examples
    --------
    >>> cd.run("photos", "quick.zarr", "fused", progress=False).images
    18
    """
    given = dict(locals())
    if client is not None and (cluster or scheduler or workers):
        raise UsageError("give a client, or the cluster to start, not both")
    keys = {name: given[name] for name in given.keys() - {"client", "progress", "keywords"}}
    table = None if isinstance(source, str | os.PathLike) else source
    keys["source"] = source if table is None else IN_MEMORY
    rows = None if isinstance(hints, str | os.PathLike) else keys.pop("hints")
    return run_job(make_job(**keys, **keywords), client, progress, table, rows)


def run_job(
    job: Job,
    client: "Client | None" = None,
    progress: bool = True,
    table: Any = None,
    hint_rows: HintsLike | None = None,
) -> Summary:
    files, given = Files(job.store), job.source if table is None else table
    if stored := stored_recipe(files):
        job = _continuing(job, stored, files)
    own_files = [files.location, *filter(None, [job.report])]
    how = job.group_by == "folder", job.settings.frame_step, job.columns
    source = with_kept_indexes(open_source(given, own_files, *how), files)
    summary = Summary(source.name, files.name, job.settings.method)
    revision = job.settings.revision()
    executor = Executor(job.cluster, client, progress)
    if job.device == "cuda" and executor.is_local:
        device_for(job.settings, job.device)
    # Other machines' cores help with the listing, once they are there.
    is_shared = job.group_by == "folder" and not executor.is_local
    groups: Iterable[Group] = source.groups(lambda: is_shared and executor.is_started)
    if hasattr(source, "check"):  # shards, whose indexes can only be kept once the store is claimed
        source.check()
    else:
        groups = _begun(groups)  # an empty source is refused before any writing
    hints = choose_hints(job, job.hints or hint_rows, source, files)
    is_other = stored is not None and not is_same_collection(files.location, source)

    with closing(executor), _claimed(job, revision, summary, is_other) as writer:
        keep_hints(files, hints)
        prepare(source, files, executor, job.device)
        groups, regrouped = _begun(groups), set[str]()
        executor.end_step()
        adapt = Adapter(job.settings.frames, by_id(hints))
        if job.group_by != "folder":  # these keep a video whole, or cut it up
            groups, adapt = map(Adapter(adapt.are_frames), groups), replace(adapt, are_frames=False)
        if job.group_by == "similarity":
            groups, regrouped = _regroup(job, revision, source, groups, executor)
        elif job.group_by == "none":
            groups = each_alone(groups)
        errors = Computation(job, writer, summary, executor, adapt).run(groups, source)
        summary.left_out = dict(source.left_out.most_common())
        writer.drop_regrouped(regrouped)
        settle(job, writer, source.errors + errors, summary)
        summary.undone += unused_hints(files, hints if job.hints or hint_rows is not None else [])
        if job.distances:
            with _step("distances", summary):
                done = _update_distances(job, job.store, executor, **job.distances.model_dump())
                summary.distances = asdict(done)
                summary.steps.append(str(done))
        for each in job.export:
            with _step("export", summary):
                _export(job, each, given, executor, summary)
    if job.report:  # afterwards, so that it shows this run as finished
        from cosal_dask.report.page import write_report

        with _step("report", summary):
            write_report(job.store, job.report, source=given)
            summary.steps.append(f"Wrote {job.report}")
        with suppress(CosalError):
            writer.claim.record("failed" if summary.undone else "finished")
    return summary


def _continuing(job: Job, stored: Recipe, files: Files) -> Job:
    job = job.continuing(stored)
    with suppress(DamagedError):
        header = Log.load(files).header
        is_same = header["source"] in (job.source, printable(redact(absolute(job.source))))
        if is_same and not job.columns:
            return job.model_copy(update={"columns": header.get("columns", {})})
    return job


def _begun(groups: Iterable[Group]) -> Iterable[Group]:
    return chain([next(groups := iter(groups))], groups)


def _export(job: Job, wanted: Export, source: Any, executor: Executor, summary: Summary) -> None:
    from cosal_dask.export.exporting import export_on

    workers = None if executor.is_local else executor  # here, threads start at once
    done = export_on(workers, job.store, wanted.folder, wanted.options(), source, job.overwrite)
    same = f"{done.unchanged:,} were up to date"
    summary.steps.append(f"Exported {done.written:,} images to {redact(wanted.folder)}; {same}")
    for id, cause in islice(done.skipped.items(), 1):
        summary.undone.append(
            f"The export left out {len(done.skipped):,} images, such as {id}: {cause}"
        )


@contextmanager
def _step(name: str, summary: Summary) -> Iterator[None]:
    """A step that follows the groups. If it fails, nothing is undone."""
    summary.step = name
    try:
        yield
    except (CosalError, OSError) as error:
        summary.undone.append(f"The {name} step failed: {describe_error(error)}")
    finally:
        summary.step = None
        summary.tick()


def _update_distances(job: Job, store: str, executor: Executor, **options: Any) -> Any:
    from cosal_dask.search.update import update_on

    return update_on(executor, job.device, store, **options)


@contextmanager
def _claimed(
    job: Job, revision: str, summary: Summary, is_other: bool = False
) -> Iterator[StoreWriter]:
    recipe = Recipe.of(job.settings, job.group_by, revision)
    files = Files(job.store)
    how = job.overwrite, summary.to_record, is_other, job.columns
    writer = StoreWriter(files, recipe, summary.source, *how)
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
    executor: Executor,
) -> tuple[list[Group], set[str]]:
    """Groups of similar images, and the ids in them.

    A missing image changes the groups of others, so only a source that seems whole is regrouped.
    """
    from cosal_dask.search.grouping import group_by_similarity

    listing = list(listing)
    for error in source.errors:
        raise CosalError(f"cannot list {error.folder} ({error.cause}), so nothing was regrouped")

    def compute_alone(groups: Iterator[Group], location: str) -> None:
        recipe = Recipe.of(job.settings, "none", revision)
        root = check_destination(Files(location))
        overwrite = job.overwrite or bool(root and Recipe.from_json(root).differences(recipe))
        own = {"store": location, "group_by": "none", "prune": True, "keep_hours": 0}
        alone = job.model_copy(update=own | {"overwrite": overwrite})
        summary = Summary(source.name, Files(location).name, job.settings.method)
        with _claimed(alone, revision, summary) as writer:
            errors = Computation(alone, writer, summary, executor).run(groups)
            settle(alone, writer, errors, summary)
        for refusal in summary.undone[:1]:
            raise CosalError(f"nothing was regrouped: {refusal.partition(': ')[2]}")
        if summary.images or summary.images_unchanged or summary.images_resumed:
            _update_distances(job, location, executor)

    return group_by_similarity(listing, f"{Files(job.store).location}/{ALONE}", compute_alone)
