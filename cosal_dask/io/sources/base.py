"""What a collection is made of."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Protocol, Self

from cosal_dask.errors import CosalError
from cosal_dask.io import filesystem
from cosal_dask.io.urls import printable, redact

if TYPE_CHECKING:
    from cosal_dask.io.hints import Hint

ROOT_GROUP = "."  # of the images in the source's own folder
IN_MEMORY = "the given table"  # the name of a source that has no location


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
    hints: tuple[tuple[Item, "Hint"], ...] = ()  # each with its image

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


class Share(Protocol):
    """A part of a source's listing that takes a moment, and can be sent to a worker."""

    def find_all(self) -> "Found": ...


@dataclass
class Found:
    """What a share holds. It is a share itself, if it was known from the start."""

    groups: Sequence[Group]
    more: Sequence[Share] = ()  # what it did not get to
    errors: Sequence[ListingError] = ()
    left_out: Counter[str] = field(default_factory=Counter)

    def find_all(self) -> "Found":
        return self


class Source(ABC):
    """A collection of groups. `name` is its absolute path or its URL without secrets."""

    def __init__(self, location: str) -> None:
        self.name = printable(redact(location))
        self.errors: list[ListingError] = []
        # Files that are no image or video by their extension: ".txt", or "" for none.
        self.left_out: Counter[str] = Counter()
        self._more: deque[Share] = deque()
        self._rest: Iterator[Share] = iter(())

    def groups(self, stop: Callable[[], bool] = lambda: False) -> Iterator[Group]:
        """List the groups as they are found. `errors` and `left_out` are complete at the end.

        Once `stop()` is true, the rest is left to callers of `next_share` and `note`.
        """
        self.errors, self.left_out, self._more, self._rest = [], Counter(), deque(), self._shares()
        is_empty = True
        while (is_empty or not stop()) and (share := self.next_share()):
            self.note(found := share.find_all())
            is_empty &= not found.groups
            yield from found.groups
        if is_empty:
            raise CosalError(f"no images found in {self.name}{self._why_empty()}")

    def next_share(self) -> Share | None:
        return self._more.popleft() if self._more else next(self._rest, None)

    def note(self, found: Found) -> None:
        self._more.extendleft(reversed(found.more))
        self.errors += found.errors
        self.left_out += found.left_out

    @abstractmethod
    def find(self, id: str) -> Item:
        """Where the image with this id is now. The item has no version."""

    def path_of(self, id: str) -> str:
        """The image's file as the source names it, without secrets."""
        return id

    @abstractmethod
    def _shares(self) -> Iterator[Share]: ...

    def _why_empty(self) -> str:
        return "".join(f"; cannot list {e.folder}: {e.cause}" for e in self.errors[:1])
