"""File names for results: `<group>/<stem>`, distinct, and never outside their folder."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import PurePosixPath

from cosal_dask.io.sources.base import ROOT_GROUP
from cosal_dask.io.sources.folder import IMAGE_SUFFIXES

_MAX_NAME_BYTES = 251
_WINDOWS_FORBIDS = r'|[<>:"\\|?*]|[ .]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))'
_FORBIDDEN = re.compile(r"[\x00-\x1f/]" + (_WINDOWS_FORBIDS if os.name == "nt" else ""), re.I)


class Names:
    """With `fold_case`, names are also kept apart on a disk that takes `A` for `a`."""

    def __init__(self, groups: Sequence[str], fold_case: bool = False) -> None:
        self._key: Callable[[str], str] = fold if fold_case else str
        # A group whose name can stand as it is keeps it, whatever other groups come to.
        folders = _distinct(groups, (_folder, _folder_unless_changed, _hashed), self._key)
        self._prefixes = {
            group: "" if folder == ROOT_GROUP else folder + "/"
            for group, folder in zip(groups, folders, strict=True)
        }
        self._folders_like_files = {
            self._key(str(path))
            for folder in folders
            if ".png" in folder.lower()
            for path in (PurePosixPath(folder), *PurePosixPath(folder).parents)
        }

    def folder_of(self, group: str) -> str:
        """A relative path that ends with a slash, or nothing for the source's own folder."""
        return self._prefixes[group]

    def of(self, group: str, ids: Sequence[str]) -> list[str]:
        """A relative path without extension for each of a group's ids. Pass them all."""
        prefix = self._prefixes[group]

        def is_taken(name: str) -> bool:
            return self._key(f"{prefix}{name}.png") in self._folders_like_files

        spellings = (_stem, _file_name, _safe, _hashed)
        return [prefix + name for name in _distinct(ids, spellings, self._key, is_taken)]


def mirrored(ids: Sequence[str], fold_case: bool = False) -> dict[str, str]:
    """The name of each id, were it grouped with those that share its folder."""
    folders = defaultdict(list)
    for id in ids:
        folders[id.rpartition("/")[0] or ROOT_GROUP].append(id)
    names = Names(list(folders), fold_case)
    pairs = (zip(own, names.of(folder, own), strict=True) for folder, own in folders.items())
    return dict(chain.from_iterable(pairs))


def flat_names(ids: Sequence[str], fold_case: bool = False) -> dict[str, str]:
    """A name for each id within one folder."""
    spellings = (lambda id: _safe(without_extension(id)), _safe, _hashed)
    return dict(zip(ids, _distinct(ids, spellings, fold if fold_case else str), strict=True))


def without_extension(path: str) -> str:
    """Only an image's extension goes: the id `SKU-1.5` has none."""
    return path.rpartition(".")[0] if path.lower().endswith(IMAGE_SUFFIXES) else path


def _distinct(
    texts: Sequence[str],
    spellings: Sequence[Callable[[str], str]],
    key: Callable[[str], str],
    is_taken: Callable[[str], bool] = lambda name: False,
) -> list[str]:
    """Each text in the first spelling that it shares with no other."""
    names, tried = [spellings[0](text) for text in texts], [0] * len(texts)
    while True:
        uses = Counter(map(key, names))
        clashes = [
            index
            for index, name in enumerate(names)
            if (uses[key(name)] > 1 or is_taken(name)) and tried[index] + 1 < len(spellings)
        ]
        if not clashes:
            return names
        for index in clashes:
            tried[index] += 1
            names[index] = spellings[tried[index]](texts[index])


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _safe(name: str) -> str:
    safe = _FORBIDDEN.sub("_", name) if name.strip(".") else "_"
    return safe if len(safe.encode()) <= _MAX_NAME_BYTES else _hashed(name)


def _hashed(name: str) -> str:
    start = _safe(name.rpartition("/")[2][:50])
    return f"{start}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _file_name(id: str) -> str:
    return _safe(id.rpartition("/")[2])


def _stem(id: str) -> str:
    return _safe(without_extension(id.rpartition("/")[2]))


def _folder(group: str) -> str:
    return group if group == ROOT_GROUP else "/".join(map(_safe, group.split("/")))


def _folder_unless_changed(group: str) -> str:
    return group if _folder(group) == group else _hashed(group)
