"""The folder that an export fills, on a disk or on object storage."""

import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

from cosal_dask.errors import CosalError, UsageError
from cosal_dask.io import filesystem, outputs
from cosal_dask.io.naming import fold
from cosal_dask.store.files import Files

KindsOf = Callable[[str], Sequence[str]]  # what the file at a location is, if it is ours


class OutputFolder:
    """It replaces files of the same kind that cosal wrote, and never any other."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.files = Files(folder, "folder")
        self.root, self._is_local = self.files.location, self.files.system is filesystem.LOCAL
        if self.files.system is filesystem.REMOTE:
            raise UsageError(f"cannot write to {self.files.name}; name a folder or a bucket")
        if self._is_local and Path(self.root).is_file():
            raise UsageError(f"{folder} is a file; name a folder to write into")

    @cached_property
    def folds_case(self) -> bool:
        """Whether this disk takes `A` for `a`."""
        if not self._is_local:
            return False
        Path(self.root).mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(prefix=".probe", dir=self.root) as probe:
            return Path(self.root, Path(probe.name).name.upper()).exists()

    @cached_property
    def _held(self) -> dict[str, str]:
        """The files that it had at the start, each under the key that the disk knows it by."""
        return {self._key(name): name for name in self.files.all_names()}

    def holds(self, name: str) -> bool:
        return self._key(name) in self._held

    def held_under(self, folder: str) -> list[str]:
        return sorted(name for name in self._held.values() if name.startswith(folder))

    def claim(self, names: Iterable[str], kind: str, kinds_of: KindsOf = outputs.kinds_of) -> None:
        """Refuse, before anything is written, if one of these files is not our own of this kind."""
        in_the_way = set[str]()
        for name in names if self._held or self._is_local else ():
            # Such as a video, whose frames' folder has its name.
            in_the_way.update(filter(self.holds, [name, *_folders_of(name)]))
            if self._is_local and os.path.lexists(f"{self.root}/{name}"):  # behind a link, too
                in_the_way.add(name)
        found = self.files.each(lambda name: kinds_of(f"{self.root}/{name}"), sorted(in_the_way))
        for name, kinds in zip(sorted(in_the_way), found, strict=True):
            if kind not in kinds:
                cause = f"is one of cosal's {kinds[0]}" if kinds else "cosal did not write it"
                raise CosalError(
                    f"{self.files.name}/{name} exists and {cause}; choose another folder"
                )

    def mark(self) -> None:
        self.write({outputs.MARKER: outputs.MARKER_TEXT})

    def left_over(self, wanted: Iterable[str], kind: str) -> list[str]:
        """The files of this kind, from earlier exports, that are not among those `wanted`."""
        if not self.holds(outputs.MARKER):
            return []
        inner = f"/{outputs.MARKER}"
        others = tuple(
            n.removesuffix(outputs.MARKER) for n in self._held.values() if n.endswith(inner)
        )
        rest = (self._held[key] for key in self._held.keys() - set(map(self._key, wanted)))
        names = sorted(name for name in rest if not name.startswith(others))
        found = self.files.each(lambda name: outputs.kinds_of(f"{self.root}/{name}"), names)
        return [name for name, kinds in zip(names, found, strict=True) if kind in kinds]

    def write(self, contents: Mapping[str, bytes]) -> None:
        self.files.write(contents, durable=False)

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        """For a large file, which appears once it is whole."""
        if self._is_local:
            Path(self.root, name).parent.mkdir(parents=True, exist_ok=True)
            with outputs.replacing(Path(self.root, name)) as file:
                yield file
        else:
            yield (buffer := io.BytesIO())
            self.write({name: buffer.getvalue()})

    def _key(self, name: str) -> str:
        return fold(name) if self.folds_case else name


def _folders_of(name: str) -> list[str]:
    return [name[:place] for place, letter in enumerate(name) if letter == "/"]
