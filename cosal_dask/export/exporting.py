"""A store's results as files that other tools read."""

import os
from collections.abc import Callable

from cosal_dask.export.folder import Exported, OutputFolder, check_choice
from cosal_dask.export.formats import FORMATS
from cosal_dask.export.job import ExportJob
from cosal_dask.export.pictures import Renderer
from cosal_dask.store.walk import StoreLike, as_store, source_of


def export(
    store: StoreLike,
    folder: str | os.PathLike[str],
    what: str = "maps",
    *,
    source: str | os.PathLike[str] | None = None,
    snap: bool = True,
    crop: bool = False,
    threads: int | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Exported:
    """Write a store's results as files, at each image's own size.

    Parameters
    ----------
    store : Store, path or URL
    folder : path
        Gets `<group>/<stem>.png`, `coco.json` or `<video>/overlay.mp4`.
    what : {"maps", "masks", "cutouts", "coco", "overlay"}
    source : path or URL, optional
        Where the images are, if they have moved. Only maps, and masks without `snap`, need none.
    snap, crop : bool
        Move the masks' edges onto the images' own; trim each cutout to its object.
    threads, progress : optional
        How many threads to use, and a function to call after each image.

    Returns
    -------
    Exported

    Examples
    --------
    >>> cd.export.export("out.zarr", "cutouts", "cutouts").written
    18
    """
    check_choice(what, list(FORMATS), crop)
    output, opened, reads = OutputFolder(folder), as_store(store), FORMATS[what].reads_images
    images = source_of(opened, source) if reads == "always" or (snap and reads != "never") else None
    renderer = Renderer(images.find if images else None, snap, crop)
    FORMATS[what].write(job := ExportJob(opened, output, images, renderer, threads, progress))
    return job.outcome
