"""Which hints a run goes by."""

from functools import cache

from cosal_dask.analysis.analyser import check_takes_hints
from cosal_dask.errors import CosalError
from cosal_dask.io.hints import Hint, HintsLike, read_hints
from cosal_dask.io.images.scaling import Size
from cosal_dask.io.loading import as_picture
from cosal_dask.io.sources.base import Source
from cosal_dask.pipeline.config import Job
from cosal_dask.store import open_store
from cosal_dask.store.derived.sources import kept_hints
from cosal_dask.store.files import Files

_NAMED = 5


def choose_hints(job: Job, given: HintsLike | None, source: Source, files: Files) -> list[Hint]:
    """The given ones, checked against their images, or else those that the store has."""

    @cache
    def size_of(id: str, _: str) -> Size:
        try:
            return as_picture(source.find(id), job.settings.side).size
        except CosalError as error:
            raise CosalError(f"the source has no readable image {id} ({error})") from None

    hints = kept_hints(files) if given is None else read_hints(given, size_of, kept_hints(files))
    if hints:
        try:
            check_takes_hints(job.settings)
        except CosalError as error:
            advice = "; a hints file with no rows clears the store's" * (given is None)
            raise type(error)(f"{error}{advice}") from None
    return hints


def unused_hints(files: Files, hints: list[Hint]) -> list[str]:
    """Only a whole listing shows which groups an image is in."""
    store = open_store(files.location) if any(hint.group for hint in hints) else None
    unused = [h for h in hints if store and h.group and h.group not in store.groups_of(h.id)]
    return [f"A hint was not used: {h.id} is not in group {h.group}" for h in unused[:_NAMED]]
