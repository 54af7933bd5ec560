"""A store's results as files that other tools read."""

import os
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Literal

from cosal_dask.cluster.config import Cluster
from cosal_dask.cluster.executor import Executor
from cosal_dask.errors import UsageError
from cosal_dask.export import overlay, sam
from cosal_dask.export.folder import OutputFolder
from cosal_dask.export.formats import FORMATS
from cosal_dask.export.job import ExportJob
from cosal_dask.export.options import Options
from cosal_dask.export.outcome import Exported
from cosal_dask.io.sources.choice import SourceLike
from cosal_dask.store.walk import StoreLike, as_store, source_of

if TYPE_CHECKING:
    from distributed import Client


def export(
    store: StoreLike,
    folder: str | os.PathLike[str],
    what: str = "maps",
    *,
    source: SourceLike | None = None,
    snap: bool = True,
    refine: Literal["sam"] | None = None,
    crop: bool = False,
    background: str | None = None,
    pad: float | None = None,
    instances: bool = False,
    polygons: bool = False,
    rebuild: bool = False,
    cluster: Cluster | None = None,
    client: "Client | None" = None,
    threads: int | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Exported:
    """Write a store's results as files, at each image's own size. Only what changed is redone.

    Parameters
    ----------
    store : Store, path or URL
    folder : path or URL
    what : {"maps", "masks", "cutouts", "coco", "yolo", "overlay"}
    source : path, URL or table, optional
        Where the images are, if they have moved. Only maps, and masks without `snap`, need none.
    snap, refine : bool, optional "sam"
        Move the masks' edges onto the images' own; have SAM 2.1 draw them anew.
    crop, background, pad : optional
        For cutouts: trim each to its object; put it on a colour, such as "white"; put it in a
        square, with this share of the side free around it.
    instances, polygons : bool
        For annotations: give each separate object its own; give COCO polygons, not run lengths.
    rebuild : bool
        Write even the files that are up to date.
    cluster, client : optional
        Where it runs. By default that is this process.
    threads, progress : optional
        How many threads each process uses, and a function to call after each image.

    Returns
    -------
    Exported

    Examples
    --------
    >>> cd.export.export("out.zarr", "cutouts", "cutouts", background="white", pad=0.1).written
    18
    """
    check_format(what)
    options = Options(what, snap, refine, crop, background, pad, instances, polygons)
    with closing(Executor(cluster or Cluster(), client, visible=False)) as executor:
        workers = executor if cluster or client else None
        return export_on(workers, store, folder, options, source, rebuild, threads, progress)


def check_format(what: str) -> None:
    if what not in FORMATS:
        raise UsageError(f"cannot write {what!r}; choose from {', '.join(FORMATS)}")


def export_on(
    executor: Executor | None,
    store: StoreLike,
    folder: str | os.PathLike[str],
    options: Options,
    source: SourceLike | None = None,
    rebuild: bool = False,
    threads: int | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Exported:
    output, opened, reads = (
        OutputFolder(folder),
        as_store(store),
        FORMATS[options.what].reads_images,
    )
    if options.refine:
        sam.check_installed()
    needs_images = options.refine or reads == "always" or (options.snap and reads != "never")
    images = source_of(opened, source) if needs_images else None
    job = ExportJob(opened, output, images, options, threads, progress)
    outcome = overlay.write_all(job) if options.what == "overlay" else job.run(executor, rebuild)
    outcome.check_any("; say where they are with --source")
    return outcome
