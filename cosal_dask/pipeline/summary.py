"""What a run has done: kept up as it goes, recorded in the store, and returned at the end."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

from cosal_dask.pipeline.tasks import Receipt

LISTED = 20  # the most names of each kind in a run's record


@dataclass
class Summary:
    """What a run has done. `cosal run --json` prints the same fields.

    Attributes
    ----------
    images, images_unchanged, images_skipped, images_removed : int
        How many images were computed, were up to date, could not be used, and left the store.
    skipped : list of dict
        The group, id and cause of each file that could not be used.
    gone, pruned : list of str
        The stored groups that the source no longer has: those kept, and those deleted.
    undone : list of str
        What was asked for and not done, and why.
    exit_status : int
        What the command would exit with: 0, 3 if files were skipped, or 1 if anything is `undone`.
    """

    source: str
    store: str
    method: str
    run: int = 0
    device: str | None = None
    workers: int = 0
    listed: bool = False  # whether the source has been listed to its end
    images_planned: int = 0
    groups_planned: int = 0
    groups_new: int = 0  # of those planned
    images_tried: int = 0
    images: int = 0  # computed by this run
    groups: int = 0
    groups_held: int = 0  # left as they were, because a file that they had cannot be read now
    groups_shrunk: int = 0  # left as they were, because too many images would have left
    images_removed: int = 0
    images_unchanged: int = 0
    groups_unchanged: int = 0
    images_resumed: int = 0  # found ready, left by a run that did not finish
    images_skipped: int = 0
    failed_tasks: int = 0
    parts_freed: int = 0
    parts_kept: int = 0  # unused, and to be freed by a later run
    step: str | None = None  # the follow-up step in progress
    steps: list[str] = field(default_factory=list)  # what each one did, in words
    distances: dict[str, Any] | None = None  # that step's own summary
    seconds: float = 0
    computing_seconds: float = 0
    startup_seconds: float = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)  # summed over workers
    skipped: list[dict[str, Any]] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)  # files that are no image, by extension
    listing_errors: list[dict[str, str]] = field(default_factory=list)  # folder, cause
    gone: list[str] = field(default_factory=list)
    pruned: list[str] = field(default_factory=list)
    undone: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._began = time.monotonic()

    def add(self, receipt: Receipt) -> None:
        computed = sum(piece.images for piece in receipt.pieces)
        self.images_tried += receipt.images_tried
        self.images += computed
        self.images_skipped += receipt.images_tried - computed
        for name, seconds in receipt.stage_seconds.items():
            self.stage_seconds[name] = round(self.stage_seconds.get(name, 0) + seconds, 4)

    def tick(self) -> None:
        self.seconds = round(time.monotonic() - self._began, 3)

    @property
    def images_per_second(self) -> float:
        """From the first task to the last."""
        return round(self.images / max(self.computing_seconds, 1e-3), 1)

    @property
    def exit_status(self) -> int:
        return 1 if self.undone else 3 if self.skipped or self.listing_errors else 0

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"images_per_second": self.images_per_second}

    def to_record(self) -> dict[str, Any]:
        """The same with the long lists cut short. Any thread may call it."""
        record = {name: value for name, value in vars(self).items() if name[0] != "_"}
        return record | {
            **{
                name: record[name][:LISTED]
                for name in ("skipped", "listing_errors", "gone", "pruned")
            },
            "left_out": dict(list(self.left_out.items())[:LISTED]),
            "stage_seconds": dict(self.stage_seconds),
            "groups_gone": len(self.gone),
            "groups_pruned": len(self.pruned),
            "images_per_second": self.images_per_second,
        }
