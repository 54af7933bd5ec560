"""The folder that an export fills, and the account of what went into it."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from cosal_dask.errors import CosalError, UsageError
from cosal_dask.host.threads import thread_map
from cosal_dask.io import outputs
from cosal_dask.io.naming import fold
from cosal_dask.io.urls import is_url, redact

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Exported:
    """How many results were written, and why each of the others was not, by id."""

    written: int = 0
    empty: int = 0  # of the written ones, those whose mask holds no object
    skipped: dict[str, str] = field(default_factory=dict)
    left_over: list[str] = field(default_factory=list)  # files of images that the store has lost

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
    """It replaces files of the same kind that cosal wrote, and never any other."""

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
        self,
        names: Iterable[str],
        kind: str,
        kinds_of: Callable[[str], Sequence[str]] = outputs.kinds_of,
    ) -> None:
        """Refuse, before anything is written, if one of these files is not our own of this kind."""
        for name in () if self._is_new else names:
            path = f"{self.root}/{name}"
            try:
                os.lstat(path)
            except FileNotFoundError:
                continue
            except NotADirectoryError:  # such as a video, whose frames' folder has its name
                path = next(str(parent) for parent in Path(path).parents if parent.exists())
            if kind not in (kinds := kinds_of(path)):
                cause = f"is one of cosal's {kinds[0]}" if kinds else "cosal did not write it"
                raise CosalError(f"{path} exists and {cause}; choose another folder")
        outputs.mark_folder(self.root)

    def claim_all(self, names: Iterable[str], kind: str) -> list[str]:
        """Claim the files of a whole export, and name those of earlier ones that it leaves."""
        if not (self.root / outputs.MARKER).exists():
            self.claim(names, kind)
            return []
        self.claim(names := list(names), kind)
        key = fold if self.folds_case() else str
        wanted, left_over = set(map(key, names)), []
        for folder, children, files in os.walk(self.root):
            if outputs.MARKER in files and Path(folder) != self.root:  # another export's
                children.clear()
                continue
            prefix = Path(folder).relative_to(self.root).as_posix()
            for name in (f"{prefix}/{file}".removeprefix("./") for file in files):
                if key(name) not in wanted and kind in outputs.kinds_of(f"{self.root}/{name}"):
                    left_over.append(name)
        return sorted(left_over)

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
