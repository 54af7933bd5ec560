"""Cutting an export into portions, and remembering in its folder which of them are done."""

import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from cosal_dask import __version__
from cosal_dask.export.folder import OutputFolder
from cosal_dask.export.options import Options
from cosal_dask.io.hints import Hint
from cosal_dask.store import Block, Store
from cosal_dask.store.parts import digest
from cosal_dask.store.walk import labelled_blocks

RECEIPTS = ".cosal-export"
PORTION_IMAGES = 64

Done = dict[str, list[Any]]  # by a portion's key, what its format noted of each image


@dataclass(frozen=True)
class Portion:
    """Some consecutive images of one group."""

    key: str  # changes with anything that their files depend on
    block: Block
    start: int  # among the block's rows
    group: str
    ids: list[str]
    names: list[str]  # their exported paths, without the extension
    hints: list[Hint | None]  # that give their masks

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + len(self.ids))


def cut(
    store: Store, options: Options, fold_case: bool, rename: Callable[[str, str], str]
) -> Iterator[Portion]:
    """`rename(id, name)` gives the name that a format wants instead of the usual one."""
    versions = store.group_versions()
    for block, labels in labelled_blocks(store, fold_case):
        start = 0
        for group, own in groupby(labels, lambda label: label[0]):
            pairs = [(id, rename(id, name)) for _, id, name in own]
            for first in range(0, len(pairs), PORTION_IMAGES):
                ids, names = map(list, zip(*pairs[first : first + PORTION_IMAGES], strict=True))
                key = digest(repr([__version__, options, group, versions[group], ids, names]))
                yield Portion(
                    f"{key:016x}",
                    block,
                    start + first,
                    group,
                    ids,
                    names,
                    [store.given_mask(id, group) for id in ids],
                )
            start += len(pairs)


class Receipts:
    """Each task leaves one, so that an export can be stopped at any moment and go on later."""

    def __init__(self, folder: OutputFolder, kind: str) -> None:
        self.folder, self._prefix = folder, f"{RECEIPTS}-{kind}-"
        self._held: dict[str, list[str]] = {}  # the keys in each

    def add(self, done: Done) -> str:
        name = f"{self._prefix}{secrets.token_hex(8)}"
        self.folder.write({name: json.dumps(done).encode()})
        return name

    def read(self, name: str) -> Done:
        with suppress(ValueError, FileNotFoundError):
            if isinstance(done := json.loads(self.folder.files.read(name)), dict):
                return done
        return {}

    def find(self, keys: set[str]) -> dict[str, str]:
        """The receipt that has each of those `keys` that are done."""
        names = self.folder.held_under(self._prefix)
        held = self.folder.files.each(lambda name: list(self.read(name)), names)
        self._held.update(zip(names, held, strict=True))
        return {
            key: name for name, own in zip(names, held, strict=True) for key in own if key in keys
        }

    def strike_out_others(self, kept: dict[str, str]) -> None:
        """Before any file changes, so that no receipt ever speaks of files that are otherwise."""
        files = self.folder.files
        for name, keys in self._held.items():
            if not (valid := [key for key in keys if kept.get(key) == name]):
                files.delete([name])
            elif valid != keys:
                done = self.read(name)
                files.write({name: json.dumps({key: done[key] for key in valid}).encode()})
