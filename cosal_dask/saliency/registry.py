"""The methods. Each is one record here, with its settings; its code is imported on first use."""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

if TYPE_CHECKING:
    from collections.abc import Callable

    from cosal_dask.kernels import Backend, Device
    from cosal_dask.saliency.batch import Batch, Saliency

DEFAULT_MODEL = "facebook/dinov2-with-registers-small"
SIZE_STEP = 28  # two of the default model's patches


@dataclass(frozen=True)
class Method:
    loader: str  # called with the settings, and the arguments of `MethodSettings.load`
    revision: int  # raised whenever its output changes, so that an upgrade never mixes results
    settings: tuple[str, ...] = ("texture_weight",)  # those below that bear on its results
    side: int = 128  # its working size, unless it has the setting `size`
    cost: int = 1  # roughly what an image of that size costs a CPU, in images of `fused`
    weights: str = ""  # called with the settings and a device, to name the weights that it loads
    uses_motion: bool = False  # or else it treats a video's frames as photos
    takes_hints: bool = False
    empties_masks: bool = False  # whether a presence under one half means that there is no object
    is_exact: bool = True  # whether an image gets the same bytes in any batch


METHODS = {
    "semantic": Method(
        "semantic.method:Semantic",
        revision=3,
        settings=("model", "size"),
        side=224,
        cost=15,
        weights="semantic.runtime:weights_digest",
        uses_motion=True,
        takes_hints=True,
        empties_masks=True,
        is_exact=False,
    ),
    "fused": Method("bottom_up:fused", revision=3, uses_motion=True),
    "cluster": Method("bottom_up:cluster", revision=3),
    "simrank": Method("bottom_up:simrank", 3, settings=("texture_weight", "simrank_prior")),
    "single": Method("bottom_up:single", revision=3),
}


class MethodKeywords(TypedDict, total=False):
    texture_weight: float
    simrank_prior: bool
    model: str
    size: int


class MethodSettings(BaseModel):
    """A method's name, and the settings that only some methods have."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: str = "semantic"
    texture_weight: float = Field(default=1.0, ge=0, le=4)
    simrank_prior: bool = True
    model: str = DEFAULT_MODEL
    size: int = Field(default=224, ge=112, le=448)

    @field_validator("method")
    @classmethod
    def _check_method(cls, name: str) -> str:
        if name not in METHODS:
            raise ValueError(f"should be one of {', '.join(map(repr, METHODS))}")
        return name

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if "size" not in self.record.settings and self.size != METHODS["semantic"].side:
            raise ValueError(f"size is a setting of method semantic, not of {self.method}")
        return self

    @property
    def record(self) -> Method:
        return METHODS[self.method]

    @property
    def side(self) -> int:
        """Images are scaled to `side` x `side`; maps and masks are stored at that size."""
        is_fixed = "size" not in self.record.settings
        return self.record.side if is_fixed else round(self.size / SIZE_STEP) * SIZE_STEP

    @property
    def cost(self) -> int:
        return max(round(self.record.cost * (self.side / self.record.side) ** 2), 1)

    @property
    def worker_bytes(self) -> int:
        """The most memory that a CPU worker needs."""
        return int(2**30 * max(self.side / 224, 1) ** 1.5)

    def revision(self, device: "Device" = "cpu") -> str:
        """Of its code and its weights. Raises `CosalError` if it could not start on the device."""
        weights = self.record.weights and _resolve(self.record.weights)(self, device)
        return f"{self.record.revision} {weights}".strip()

    def load(
        self, backend: "Backend", threads: int, is_query: bool = False
    ) -> "Callable[[Batch], Saliency]":
        loader = _resolve(self.record.loader)
        method: Callable[[Batch], Saliency] = loader(self, backend, threads, is_query)
        return method


def _resolve(name: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{name}")
