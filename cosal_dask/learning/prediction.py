"""A model's maps, masks or cutouts for a whole collection."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import numpy as np

from cosal_dask.errors import UsageError
from cosal_dask.export.folder import OutputFolder
from cosal_dask.export.options import Options
from cosal_dask.export.outcome import Exported
from cosal_dask.export.pictures import Kind, Renderer, read_ahead
from cosal_dask.io.loading import as_picture
from cosal_dask.io.naming import Names
from cosal_dask.io.sources.base import ROOT_GROUP, Group, Item
from cosal_dask.io.sources.choice import open_source
from cosal_dask.io.sources.folder import IMAGE_SUFFIXES
from cosal_dask.io.urls import printable
from cosal_dask.learning.features import SIDE
from cosal_dask.learning.model import Model, load_model
from cosal_dask.store.walk import Frame, StoredImage


def predict(
    model: Model | str | os.PathLike[str],
    source: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    what: Kind = "maps",
    *,
    rounds: int | None = None,
    crop: bool = False,
    threads: int | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Exported:
    """Write `folder/<group>/<stem>.png` for an image, a folder, a manifest or a video."""
    if what not in get_args(Kind):
        raise UsageError(f"cannot write {what!r}; choose from {', '.join(get_args(Kind))}")
    options = Options(what, crop=crop)
    classifier = model if isinstance(model, Model) else load_model(model)
    classifier.up_to(rounds)
    outcome = Exported()
    groups = _list(source, outcome)
    output = OutputFolder(folder)
    names = Names([group.name for group in groups], output.folds_case)
    tasks = [
        (item, group.name, name)
        for group in groups
        for item, name in zip(
            group.items, names.of(group.name, [item.id for item in group.items]), strict=True
        )
    ]
    output.claim((f"{name}.png" for _, _, name in tasks), what)
    output.mark()
    renderer = Renderer({item.id: item for item, _, _ in tasks}.__getitem__, options)

    def write(task: tuple[Item, str, str, Frame | None]) -> bool:
        item, group, name, frame = task
        picture = frame.picture if frame else as_picture(item, classifier.side)
        saliency, size = classifier.classify(picture, rounds), picture.size
        if (shown := picture.visible(SIDE)) is not None:
            saliency *= shown
        arrays = {"maps": saliency, "masks": (saliency > 127).view(np.uint8)}
        return renderer.write(StoredImage(group, item.id, name, size, arrays, frame), output)

    ready = ((item.id, (item, group, name, read_ahead(item))) for item, group, name in tasks)
    found = outcome.each(write, ready, threads, progress)
    outcome.empty = sum(not has_object for has_object in found)
    outcome.check_any()
    return outcome


def _list(source: str | os.PathLike[str], outcome: Exported) -> list[Group]:
    path = Path(source)
    if path.name.lower().endswith(IMAGE_SUFFIXES) and path.is_file():
        return [Group(ROOT_GROUP, (Item(printable(path.name), str(path), ""),))]
    opened = open_source(source, grouped=False)
    groups = list(opened.groups())
    outcome.skipped |= {error.folder: f"cannot list: {error.cause}" for error in opened.errors}
    return groups
