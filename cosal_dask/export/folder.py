"""The folder that an export fills, and the account of what went into it."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from cosal_dask.collection import outputs, redact
from cosal_dask.collection.urls import is_url
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.parallel import thread_map

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Exported:
    """How many results were written, and why each of the others was not, by id."""

    written: int = 0
    empty: int = 0  # of the written ones, those whose mask holds no object
    skipped: dict[str, str] = field(default_factory=dict)

    def each(
        self,
        work: Callable[[T], R],
        tasks: Iterable[tuple[str, T]],
        threads: int | None,
        progress: Callable[[], object],
        advice: str = "",
    ) -> Iterator[R]:
        """Work on all cores, in order, on pairs of an id and a task. Failures are noted."""

        def attempt(task: tuple[str, T]) -> tuple[str, R | CosalError]:
            try:
                return task[0], work(task[1])
            except CosalError as error:
                return task[0], CosalError(str(error))  # its traceback would keep pixels alive

        for id, value in thread_map(attempt, tasks, threads):
            progress()
            if isinstance(value, CosalError):
                self.skipped[id] = str(value)
            else:
                self.written += 1
                yield value
        if self.skipped and not self.written:
            cause = next(iter(self.skipped.values()))
            raise CosalError(f"no image could be read ({cause}){advice}")


class OutputFolder:
    """It replaces files that cosal wrote, and never any other."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if is_url(os.fspath(folder)):
            raise UsageError(f"cannot write to {redact(os.fspath(folder))}; name a local folder")
        self.root = Path(folder)
        if self.root.is_file():
            raise UsageError(f"{folder} is a file; name a folder to write into")
        self._is_new = not self.root.exists()
        self._made: set[Path] = set()

    def folds_case(self) -> bool:
        """Whether this disk takes `A` for `a`."""
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(prefix=".probe", dir=self.root) as probe:
            return (self.root / Path(probe.name).name.upper()).exists()

    def claim(
        self, names: Iterable[str], is_ours: Callable[[str], bool] = outputs.is_our_output
    ) -> None:
        """Refuse, before anything is written, if one of these files is someone else's."""
        for name in () if self._is_new else names:
            path = f"{self.root}/{name}"
            try:
                os.lstat(path)
            except FileNotFoundError:
                continue
            except NotADirectoryError:  # such as a video, whose frames' folder has its name
                path = next(str(parent) for parent in Path(path).parents if parent.exists())
            else:
                if is_ours(path):
                    continue
            raise CosalError(f"{path} exists and cosal did not write it; choose another folder")
        outputs.mark_folder(self.root)

    def place(self, name: str) -> Path:
        path = self.root / name
        if path.parent not in self._made:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._made.add(path.parent)
        return path


def check_choice(what: str, choices: Sequence[str], crop: bool) -> None:
    if what not in choices:
        raise UsageError(f"cannot write {what!r}; choose from {', '.join(choices)}")
    if crop and what != "cutouts":
        raise UsageError("--crop goes with --what cutouts")
