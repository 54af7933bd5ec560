"""What every export format has at hand."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from cosal_dask.errors import CosalError
from cosal_dask.export.folder import Exported, OutputFolder
from cosal_dask.export.pictures import Renderer, read_ahead
from cosal_dask.io.sources.base import Source
from cosal_dask.store.reader import Store
from cosal_dask.store.walk import StoredImage

T = TypeVar("T")


@dataclass
class ExportJob:
    store: Store
    folder: OutputFolder
    source: Source | None
    renderer: Renderer
    threads: int | None
    progress: Callable[[], object]
    outcome: Exported = field(default_factory=Exported)

    @property
    def mask_arrays(self) -> list[str]:
        return ["masks", "thumbnails"] if self.source else ["masks"]

    def each(self, work: Callable[[StoredImage], T], results: Iterable[StoredImage]) -> Iterator[T]:
        videos, advice = self.store.videos, "; say where they are with --source"
        tasks = ((r.id, self._with_frame(r) if r.group in videos else r) for r in results)
        return self.outcome.each(work, tasks, self.threads, self.progress, advice)

    def _with_frame(self, result: StoredImage) -> StoredImage:
        with suppress(CosalError):
            if self.source:
                return replace(result, frame=read_ahead(self.source.find(result.id)))
        return result
