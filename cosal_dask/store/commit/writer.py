"""A run's side of a store. Workers write parts; only this publishes them."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from cosal_dask.errors import CosalError
from cosal_dask.io.sources.base import Skipped
from cosal_dask.store.blocks import blocks_of
from cosal_dask.store.commit import runs, upkeep
from cosal_dask.store.commit.claim import Claim, check_free, open_log
from cosal_dask.store.commit.log import Recipe
from cosal_dask.store.commit.losses import Turnover, count_missing
from cosal_dask.store.derived import folder as derived
from cosal_dask.store.files import Files
from cosal_dask.store.index import INDEXES, Assembler, Change, Index
from cosal_dask.store.parts import (
    Label,
    Piece,
    digest,
    id_hash,
    list_parts,
    part_folder,
    read_pieces,
)
from cosal_dask.store.verification import ALONE, damaged_folders
from cosal_dask.store.zarr.metadata import DamagedError, Json

# Readers replay the log since the last checkpoint, so neither of these may grow large.
CHECKPOINT_ENTRIES = 1000
CHECKPOINT_IMAGES = 200_000
_STALE = -1


class StoreWriter:
    """Claims a store for one run, which must end with `claim.release`."""

    def __init__(
        self,
        files: Files,
        recipe: Recipe,
        source: str,
        overwrite: bool = False,
        progress: Callable[[], Json] = dict,
        is_other_collection: bool = False,
        columns: Mapping[str, str] | None = None,
    ) -> None:
        self.files, self._source = files, {"source": source, "columns": dict(columns or {})}
        self._log, intact = open_log(files, recipe, source)
        check_free(self._log)
        self._damaged = damaged_folders(files)
        self._indexes: dict[str, Index] = {}
        self._applied: dict[str, int] = {}  # how many of the log's changes each index includes
        self._unsaved: set[str] = set()  # indexes that differ from what the log says
        self._unsaved_images = 0
        self._assembler = Assembler()

        current = self._log.current
        self._before = self._index(current.key, intact)
        has_results, differences = self._before.images, current.differences(recipe)
        if is_other_collection:
            differences.append(f"the images in {self._log.header['source']}, not those in {source}")
            recipe = replace(recipe, key=f"{digest(recipe.key + source):016x}")
        if has_results and not overwrite and differences:
            raise CosalError(
                f"{files.name} was made with {'; '.join(differences)}. "
                "Use the same again, another store, or --overwrite"
            )
        is_same = not differences and current.revision == recipe.revision
        self.recipe = current if is_same else recipe
        self.is_staged = bool(has_results) and not is_same
        self._redo_all, self._has_changed = overwrite and is_same, self.is_staged
        staged = self._log.header["staged"]
        if not is_same and (staged is None or staged["key"] != recipe.key):
            # Whatever the log still says of this recipe is from before it was last replaced.
            self._indexes[recipe.key] = Index()
            self._applied[recipe.key] = len(self._log.changes.get(recipe.key, []))
            self._unsaved.add(recipe.key)
        index = self._index(self.recipe.key, intact)
        self.images_before = self._saved_images = index.images
        self.skipped_before, self.turnover = index.skipped, Turnover(index)
        self._unseen = self._fingerprints(index)
        self._leftovers = self._find_leftovers()

        header: Json = {"staged": None} | ({} if is_other_collection else self._source)
        header["staged" if self.is_staged else "current"] = self.recipe.to_json()
        # A damaged log is replaced by the claim's own entry, which must name a whole index.
        if self._unsaved:
            header["indexes"] = self._save_indexes()
        self.claim = Claim(self._log, progress, afresh=bool(self._unsaved), **header)
        if self._unsaved:
            self._applied, self._unsaved = {}, set()
        if self._redo_all:
            # Files may have changed unseen, which saved neighbours could not tell.
            with suppress(CosalError):
                derived.forget(files)

    def knows(self, group: str) -> bool:
        """Whether the store had a group that the listing has not come to yet."""
        return group in self._unseen

    def is_current(self, group: str, fingerprint: int) -> bool:
        """Note that a group is in the source, and say whether its stored results stand."""
        return self._unseen.pop(group, _STALE) == fingerprint

    def leftover(self, label: tuple[Any, ...]) -> Piece | None:
        """This very piece, if a run that did not finish left it behind."""
        return self._leftovers.pop(Label(*label), None) if self._leftovers else None

    def publish(self, pieces: Iterable[Piece]) -> Change:
        """Make whole groups visible, unless that would lose images to a passing fault."""
        change = Change()
        for group in self._assembler.whole_groups(pieces):
            skipped = [skip for piece in group for skip in piece.skipped]
            name = group[0].label.group
            if skipped and self._holds_any(name, {id for id, _, retry in skipped if retry}):
                change.failed[name] = skipped
            else:
                change.pieces += group
        self._commit(change)
        return change

    def record_failure(self, group: str, skipped: Iterable[Skipped]) -> None:
        """Note why a group could not be computed. Its earlier results stay."""
        self._commit(Change(failed={group: [(s.id, s.cause, s.retry) for s in skipped]}))

    @property
    def index(self) -> Index:
        """What this run's recipe has stored by now."""
        self.checkpoint(only_if_changed=True)
        return self._indexes[self.recipe.key]

    @property
    def unlisted(self) -> Iterable[str]:
        """The stored groups that the listing has not come to."""
        return self._unseen

    def images_lost(self) -> int:
        """How many of the images that readers saw before this run are not in its results."""
        if not self._has_changed:
            return 0
        return count_missing(self._before.id_hashes()[0], self.index.id_hashes()[0])

    def gone(self) -> dict[str, int]:
        """After a whole listing: the stored groups that it lacked, with their sizes."""
        index = self.index
        return {name: int(index.rows["images"][index.span(name)].sum()) for name in self._unseen}

    def drop(self, groups: Iterable[str]) -> None:
        self._commit(Change(dropped=sorted(groups)))

    def drop_regrouped(self, ids: set[str]) -> None:
        """After a whole listing: drop the groups that it lacked, if it had any of their images."""
        if not ids:
            return
        index, replaced = self.index, set()
        rows = [row for row, group in enumerate(index.groups) if group in self._unseen]
        for block in blocks_of(self.files.location, index, rows):
            try:
                held = np.split(block.read(["ids"])["ids"], np.cumsum(block.counts)[:-1])
            except DamagedError:
                replaced.update(block.groups)
                continue
            pairs = zip(block.groups, held, strict=True)
            replaced.update(group for group, own in pairs if not ids.isdisjoint(own))
        self.drop(replaced)
        for group in replaced:
            del self._unseen[group]

    def previous_start(self) -> float:
        """When the run before this one began, or 0."""
        *before, _ = runs.read_records(self.files, self.claim.identity, last=2)
        return float(before[0]["started"]) if before else 0.0

    def lost_by_switch(self) -> tuple[int, int, list[str]]:
        """How many old results have no staged successor, of how many, and in which groups."""
        old, new = self._indexes[self._log.current.key], self.index
        unfinished = {group for group, skips in new.skipped.items() if any(s.retry for s in skips)}
        redone = set(new.groups) - unfinished - set(self._unseen)
        hashes, rows = old.id_hashes()
        doubtful = np.array([group not in redone for group in old.groups], bool)[rows]
        unusable = [id_hash(s.id) for skips in new.skipped.values() for s in skips if not s.retry]
        covered = np.concatenate([new.id_hashes()[0], np.array(unusable, np.uint32)])
        lost = rows[doubtful][np.isin(hashes[doubtful], covered, invert=True)]
        return len(lost), len(hashes), [old.groups[row] for row in np.unique(lost)]

    def switch(self) -> None:
        """Replace the old results by the staged ones, in one step."""
        self._log.append(current=self.recipe.to_json(), changes=None, staged=None, **self._source)
        self.is_staged = False
        if self.recipe.group_by != "similarity":
            self.files.remove(ALONE)

    def compact(self) -> None:
        for pieces in upkeep.rewrite_sparse_parts(self.files, self.index, self.recipe.key):
            self._commit(Change(pieces))

    def tidy(self, grace_seconds: float) -> tuple[int, int]:
        """Retire what nothing uses, and delete what was retired long enough ago.

        Returns the number of parts freed and the number still kept for readers.
        """
        self.checkpoint(only_if_changed=True)
        header = self._log.header
        used = {header["indexes"].get(key) for key in self._keys()}
        used |= {part_folder(part) for key in self._keys() for part in self._indexes[key].parts()}
        now = time.time()
        unused = upkeep.stored_folders(self.files) - used
        retired = {folder: header["retired"].get(folder, now) for folder in sorted(unused)}
        # Writing the entry proves that no other run had begun when the folders were listed.
        self.checkpoint(retired=retired)
        indexes = {folder for folder in retired if folder.startswith(INDEXES)}
        doomed = {folder for folder, since in retired.items() if now - since >= grace_seconds}
        self.files.remove(*doomed)
        return len(doomed - indexes), len(unused - doomed - indexes)

    def checkpoint(self, only_if_changed: bool = False, **header: object) -> None:
        changed = self._keys() & set(self._log.changes)
        if changed or not only_if_changed:
            self._log.checkpoint(indexes=self._save_indexes(), **header)
        if changed:
            # Loading them again lets go of the changes, and of the ids' hashes.
            self._indexes = {key: self._log.index(key) for key in self._keys()}
            self._applied, self._unsaved_images = {}, 0
            self._saved_images = self._indexes[self.recipe.key].images

    def _save_indexes(self) -> dict[str, str]:
        """Save each index that has changed, and return the folders of all."""
        log = self._log
        folders = {key: f for key, f in log.header["indexes"].items() if key in self._keys()}
        for key in self._keys() & (self._unsaved | set(log.changes)):
            pending = log.changes.get(key, [])[self._applied.get(key, 0) :]
            folders[key] = f"{INDEXES}/{log.last + 1:010}-{secrets.token_hex(4)}"
            self._indexes[key].changed(pending).save(self.files, folders[key])
        return folders

    def _keys(self) -> set[str]:
        return {self._log.header["current"]["key"], self.recipe.key}

    def _commit(self, change: Change) -> None:
        if not (change.pieces or change.dropped or change.failed):
            return
        log, self._has_changed = self._log, True
        log.append({self.recipe.key: change})
        self._unsaved_images += sum(piece.images for piece in change.pieces)
        # Growing the interval with the store keeps the total cost linear.
        is_long = self._unsaved_images > max(CHECKPOINT_IMAGES, self._saved_images // 4)
        if is_long or log.last - log.base >= CHECKPOINT_ENTRIES:
            self.checkpoint()

    def _index(self, key: str, intact: bool) -> Index:
        """Load an index; if it is damaged, rebuild it from the parts' own records."""
        if key not in self._indexes:
            try:
                if not intact or self._log.header["indexes"].get(key) in self._damaged:
                    raise DamagedError(self.files, INDEXES, "damaged")
                self._indexes[key] = self._log.index(key)
            except DamagedError:
                pieces = read_pieces(self.files, self._unretired_parts(), key)
                whole = list(chain.from_iterable(Assembler().whole_groups(pieces)))
                self._indexes[key] = Index().changed([Change(whole)])
                self._unsaved.add(key)
            self._applied[key] = len(self._log.changes.get(key, []))
        return self._indexes[key]

    def _unretired_parts(self) -> set[int]:
        retired = self._log.header["retired"]
        return {part for part in list_parts(self.files) if part_folder(part) not in retired}

    def _fingerprints(self, index: Index) -> dict[str, int]:
        """Each known group's fingerprint, unless it must be computed again whatever its files."""
        known = dict(zip(index.groups, index.rows["fingerprint"].tolist(), strict=True))
        damaged = [part for part in index.parts() if part_folder(part) in self._damaged]
        stale = [index.groups[row] for row in np.flatnonzero(np.isin(index.rows["part"], damaged))]
        stale += [group for group, skips in index.skipped.items() if any(s.retry for s in skips)]
        known.update(dict.fromkeys(chain(stale, known if self._redo_all else ()), _STALE))
        return known

    def _find_leftovers(self) -> dict[Label, Piece]:
        used = set().union(*(index.parts() for index in self._indexes.values()))
        parts = [p for p in self._unretired_parts() - used if part_folder(p) not in self._damaged]
        pieces = [] if self._redo_all else read_pieces(self.files, parts, self.recipe.key)
        return {p.label: p for p in pieces if not any(retry for *_, retry in p.skipped)}

    def _holds_any(self, group: str, ids: set[str]) -> bool:
        index = self._indexes[self.recipe.key]
        span = index.span(group)
        blocks = blocks_of(self.files.location, index, range(span.start, span.stop) if ids else ())
        try:
            return any(not ids.isdisjoint(block.read(["ids"])["ids"]) for block in blocks)
        except DamagedError:
            return False
