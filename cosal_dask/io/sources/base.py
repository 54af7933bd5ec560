"""What a collection is made of."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Self

from cosal_dask.errors import CosalError
from cosal_dask.io import filesystem
from cosal_dask.io.urls import printable, redact

ROOT_GROUP = "."  # of the images in the source's own folder


# Not frozen only because that triples the cost of making one, and a listing makes millions.
@dataclass(slots=True, unsafe_hash=True)
class Item:
    """One image. `location` may hold a secret: never store or print it."""

    id: str
    location: str = field(repr=False)
    version: str
    frame: int | None = None

    def read(self) -> bytes:
        """A source whose images are not files of their own gives items that override this."""
        return filesystem.of(self.location).fetch(self.location)


@dataclass(frozen=True, slots=True)
class Group:
    """Images that should have an object in common, sorted by id."""

    name: str
    items: tuple[Item, ...]
    video: bool = False

    @classmethod
    def of(cls, name: str, items: Iterable[Item], video: bool = False) -> Self:
        return cls(name, tuple(sorted(items, key=attrgetter("id"))), video)


@dataclass(frozen=True, slots=True)
class Skipped:
    """An image left out. With `retry`, the same file may well be readable next time."""

    id: str
    cause: str
    retry: bool


@dataclass(frozen=True, slots=True)
class ListingError:
    """A folder whose contents are unknown, so that its groups must not be taken for gone."""

    folder: str
    cause: str


class Source(ABC):
    """A collection of groups. `name` is its absolute path or its URL without secrets."""

    def __init__(self, location: str) -> None:
        self.name = printable(redact(location))
        self.errors: list[ListingError] = []
        # Files that are no image or video by their extension: ".txt", or "" for none.
        self.left_out: Counter[str] = Counter()

    def groups(self) -> Iterator[Group]:
        """List the groups as they are found. `errors` and `left_out` are complete at the end."""
        self.errors.clear()
        self.left_out.clear()
        empty = True
        for group in self._groups():
            empty = False
            yield group
        if empty:
            raise CosalError(f"no images found in {self.name}{self._why_empty()}")

    @abstractmethod
    def find(self, id: str) -> Item:
        """Where the image with this id is now. The item has no version."""

    def path_of(self, id: str) -> str:
        """The image's file as the source names it, without secrets."""
        return id

    @abstractmethod
    def _groups(self) -> Iterator[Group]: ...

    def _why_empty(self) -> str:
        return "".join(f"; cannot list {e.folder}: {e.cause}" for e in self.errors[:1])
