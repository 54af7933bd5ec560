"""The account of what went into an export."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from cosal_dask.errors import CosalError
from cosal_dask.host.threads import thread_map
from cosal_dask.store.files import StorageError

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Exported:
    """How many results the folder now holds, and why it lacks each of the others, by id."""

    written: int = 0
    empty: int = 0  # of the written ones, those whose mask holds no object
    skipped: dict[str, str] = field(default_factory=dict)
    left_over: list[str] = field(default_factory=list)  # files of images that the store has lost
    unchanged: int = 0  # of the written ones, those that an earlier export had done

    def each(
        self,
        work: Callable[[T], R],
        tasks: Iterable[tuple[str, T]],
        threads: int | None,
        progress: Callable[[], object],
    ) -> Iterator[R]:
        """Work on all cores, in order, on pairs of an id and a task. Failures are noted."""

        def attempt(task: tuple[str, T]) -> tuple[str, R | CosalError]:
            try:
                return task[0], work(task[1])
            except StorageError:
                raise
            except CosalError as error:
                return task[0], CosalError(str(error))  # its traceback would keep pixels alive

        for id, value in thread_map(attempt, tasks, threads):
            progress()
            if isinstance(value, CosalError):
                self.skipped[id] = str(value)
            else:
                self.written += 1
                yield value

    def check_any(self, advice: str = "") -> None:
        if self.skipped and not self.written:
            cause = next(iter(self.skipped.values()))
            raise CosalError(f"no image could be read ({cause}){advice}")
