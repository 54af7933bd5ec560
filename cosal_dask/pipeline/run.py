"""One run, from start to end."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Unpack

from cosal_dask.analysis.analyser import device_for
from cosal_dask.cluster.config import PathLike
from cosal_dask.cluster.executor import Executor
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.io.sources.base import Group, Source
from cosal_dask.io.sources.choice import open_source
from cosal_dask.io.urls import describe_error
from cosal_dask.kernels.devices import DeviceName
from cosal_dask.pipeline.compute import Computation
from cosal_dask.pipeline.config import Job, make_job
from cosal_dask.pipeline.plan import each_alone
from cosal_dask.pipeline.prune import settle
from cosal_dask.pipeline.summary import Summary
from cosal_dask.settings import Keywords, Settings
from cosal_dask.store.commit.claim import check_destination, stored_recipe
from cosal_dask.store.commit.log import Recipe
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.files import Files
from cosal_dask.store.originals import is_same_collection
from cosal_dask.store.verification import ALONE

if TYPE_CHECKING:
    from distributed import Client


def run(
    source: PathLike,
    store: PathLike,
    method: str | None = None,
    client: "Client | None" = None,
    *,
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
    report: PathLike | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
    progress: bool = True,
    **keywords: Unpack[Keywords],
) -> Summary:
    """Compute the new and changed groups of a collection into a store.

    Parameters
    ----------
    source, store : path or URL
        A folder, a manifest or a video, and where the results go.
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
    distances, report : optional
        Steps that follow: True or the arguments of `update_distances`, and an HTML file to write.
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
    return run_job(make_job(**keys, **keywords), client, progress)


def run_job(job: Job, client: "Client | None" = None, progress: bool = True) -> Summary:
    files = Files(job.store)
    if stored := stored_recipe(files):
        job = job.continuing(stored)
    own_files = [files.location, *filter(None, [job.report])]
    source = open_source(job.source, own_files, job.group_by == "folder", job.settings.frame_step)
    summary = Summary(source.name, files.name, job.settings.method)
    revision = job.settings.revision()
    executor = Executor(job.cluster, client, progress)
    if job.device == "cuda" and executor.is_local:
        device_for(job.settings, job.device)
    groups: Iterable[Group] = source.groups()
    groups = chain([next(iter(groups))], groups)  # an empty source is refused before any writing
    if job.settings.frames:
        groups = (replace(group, video=True) for group in groups)
    is_other = stored is not None and not is_same_collection(files.location, source)

    with closing(executor), _claimed(job, revision, summary, is_other) as writer:
        regrouped: set[str] = set()
        if job.group_by == "similarity":
            groups, regrouped = _regroup(job, revision, source, groups, executor)
        elif job.group_by == "none":
            groups = each_alone(groups)
        errors = Computation(job, writer, summary, executor).run(groups)
        summary.left_out = dict(source.left_out.most_common())
        writer.drop_regrouped(regrouped)
        settle(job, writer, source.errors + errors, summary)
        if job.distances:
            with _step("distances", summary):
                done = _update_distances(job, job.store, executor, **job.distances.model_dump())
                summary.distances = asdict(done)
                summary.steps.append(str(done))
    if job.report:  # afterwards, so that it shows this run as finished
        from cosal_dask.report.page import write_report

        with _step("report", summary):
            write_report(job.store, job.report, source=job.source)
            summary.steps.append(f"Wrote {job.report}")
        with suppress(CosalError):
            writer.claim.record("failed" if summary.undone else "finished")
    return summary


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
