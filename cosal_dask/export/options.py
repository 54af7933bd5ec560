"""What an export is asked for."""

from dataclasses import dataclass, fields
from typing import Literal

from cosal_dask.errors import UsageError
from cosal_dask.export.framing import colour_of

MOST_PAD = 0.4

# The formats that each option goes with.
_APPLIES = {
    **dict.fromkeys(("crop", "background", "pad"), ("cutouts",)),
    "instances": ("coco", "yolo"),
    "polygons": ("coco", "yolo"),
}


@dataclass(frozen=True)
class Options:
    what: str = "maps"
    snap: bool = True
    refine: Literal["sam"] | None = None
    crop: bool = False
    background: str | None = None
    pad: float | None = None
    instances: bool = False
    polygons: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            formats = _APPLIES.get(field.name, (self.what,))
            if getattr(self, field.name) is not field.default and self.what not in formats:
                raise UsageError(f"--{field.name} goes with --what {' or '.join(formats)}")
        if self.refine not in (None, "sam"):
            raise UsageError(f"cannot refine with {self.refine!r}; there is only sam")
        if self.pad is not None and not 0 <= self.pad <= MOST_PAD:
            raise UsageError(f"--pad is a share of the side from 0 to {MOST_PAD}, not {self.pad:g}")
        if self.background is not None:
            colour_of(self.background)
