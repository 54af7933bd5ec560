"""The log: numbered entries, each created exclusively, that say what the store holds.

Whoever creates entry n has seen all before it, so two writers can never both go on. An entry
holds new values for the header and changes to an index. A checkpoint holds the whole header,
which names the saved indexes; a reader starts from the last one.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cosal_dask import __version__
from cosal_dask.errors import CosalError
from cosal_dask.settings import Settings
from cosal_dask.store.files import Files
from cosal_dask.store.index import Change, Index
from cosal_dask.store.parts import digest
from cosal_dask.store.zarr.metadata import (
    METADATA,
    DamagedError,
    Json,
    encode_group,
    read_attributes,
)

FORMAT = 1
LOG = "log"
_FORMAT_KEY = "cosal_format"


class ClaimLostError(CosalError):
    def __init__(self, files: Files) -> None:
        super().__init__(f"{files.name} is in use by another run")


@dataclass(frozen=True)
class Recipe:
    """All that decides results, apart from the images. Each recipe has an index of its own."""

    key: str
    settings: Settings
    group_by: str
    revision: str  # of the method's code and of its model

    @classmethod
    def of(cls, settings: Settings, group_by: str, revision: str) -> "Recipe":
        text = json.dumps([settings.used(), group_by, revision], sort_keys=True)
        return cls(f"{digest(text):016x}", settings, group_by, revision)

    @classmethod
    def from_json(cls, values: Json) -> "Recipe":
        settings = Settings(**values["settings"])
        return cls(values["key"], settings, values["group_by"], values["revision"])

    def to_json(self) -> Json:
        return vars(self) | {"settings": self.settings.model_dump()}

    def differences(self, other: "Recipe") -> list[str]:
        """The choices that a user made otherwise, in words."""
        own, others = ({**r.settings.used(), "group_by": r.group_by} for r in (self, other))
        changed = [name for name, value in own.items() if others.get(name, value) != value]
        return [f"{name} {own[name]}, not {others[name]}" for name in changed]


def encode_root(header: Json) -> bytes:
    """The root repeats the last checkpoint for readers that know only Zarr."""
    recipe = header["current"]
    index = header["indexes"].get(recipe["key"])
    known = {_FORMAT_KEY: FORMAT, "package_version": __version__, "source": header["source"]}
    return encode_group({**known, **recipe, "index": index})


def new_header(recipe: Json, source: str) -> Json:
    return {
        "current": recipe,
        "staged": None,  # the recipe that an overwrite is computing
        "source": source,
        "indexes": {},  # recipe key -> folder
        "claim": None,
        "fences": [],  # entries by which a claim was taken over; never deleted
        "retired": {},  # folder -> when it was first found unused
    }


def read_root(files: Files) -> Json | None:
    """The root's attributes, or None if this is no store."""
    try:
        root = read_attributes(files, "")
    except DamagedError:
        return None
    if _FORMAT_KEY not in root:
        return None
    if root[_FORMAT_KEY] > FORMAT:
        raise CosalError(
            f"{files.name} has format {root[_FORMAT_KEY]}, written by cosal-dask "
            f"{root.get('package_version')}; this is {__version__}, which reads format {FORMAT}"
        )
    return root


def header_from_root(root: Json) -> Json:
    return new_header(Recipe.from_json(root).to_json(), root["source"])


def entry_folder(number: int) -> str:
    return f"{LOG}/{number:010}"


def entry_numbers(files: Files) -> list[int]:
    return sorted(int(name) for name in files.names(LOG) if name.isdigit())


@dataclass
class Log:
    """The store as of entry `last`: the checkpoint `base`, and the changes since."""

    files: Files
    header: Json
    last: int = -1
    base: int = 0
    changes: dict[str, list[Change]] = field(default_factory=dict)

    @classmethod
    def load(cls, files: Files) -> "Log":
        root = read_root(files)
        if root is None:
            raise CosalError(f"{files.name} is not a cosal store")
        numbers = entry_numbers(files)
        while True:
            try:
                return cls._replay(files, root, numbers)
            except DamagedError:
                # A checkpoint may have replaced the entries meanwhile.
                numbers, before = entry_numbers(files), numbers
                if numbers == before:
                    raise

    @classmethod
    def _replay(cls, files: Files, root: Json, numbers: list[int]) -> "Log":
        log = cls(files, header_from_root(root))
        # An entry's folder appears just before the entry does.
        if numbers and METADATA not in files.names(entry_folder(numbers[-1])):
            numbers = numbers[:-1]
        if not numbers:
            if root["index"]:
                raise DamagedError(files, LOG, "missing")
            return log
        log.last = numbers[-1]
        try:
            log.base = read_attributes(files, entry_folder(log.last))["base"]
            folders = map(entry_folder, range(log.base, log.last + 1))
            for entry in files.each(lambda folder: read_attributes(files, folder), folders):
                changes = {key: Change.from_json(c) for key, c in entry["changes"].items()}
                log._apply(entry["header"], changes)
        except (KeyError, TypeError):
            raise DamagedError(files, LOG, "damaged") from None
        return log

    @property
    def current(self) -> Recipe:
        return Recipe.from_json(self.header["current"])

    def index(self, key: str) -> Index:
        folder = self.header["indexes"].get(key)
        saved = Index.load(self.files, folder) if folder else Index()
        return saved.changed(self.changes.get(key, []))

    def append(self, changes: dict[str, Change] | None = None, **header: Any) -> None:
        """Raises `ClaimLostError` if another process has written since this one read."""
        self._create(self.base, header, changes or {})

    def checkpoint(self, **header: Any) -> None:
        """Start afresh from a header whose `indexes` include every change so far."""
        self._create(self.last + 1, self.header | header, {})
        self.base, self.changes = self.last, {}
        self.files.write({METADATA: encode_root(self.header)})
        spent = {n for n in entry_numbers(self.files) if n < self.base} - {*self.header["fences"]}
        with suppress(CosalError):
            self.files.remove(*map(entry_folder, spent))

    def _create(self, base: int, header: Json, changes: dict[str, Change]) -> None:
        entry = {
            "base": base,
            "header": header,
            "changes": {key: vars(change) for key, change in changes.items()},
        }
        try:
            self.files.create(f"{entry_folder(self.last + 1)}/{METADATA}", encode_group(entry))
        except FileExistsError:
            raise ClaimLostError(self.files) from None
        self.last += 1
        self._apply(header, changes)

    def _apply(self, header: Json, changes: dict[str, Change]) -> None:
        self.header = self.header | header
        for key, change in changes.items():
            self.changes.setdefault(key, []).append(change)
