"""Everything that decides what a result looks like. A store records it."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from cosal_dask.errors import UsageError

Method = Literal["single", "cluster", "simrank", "fused", "semantic"]

# Raised whenever a method's output changes, so that an upgrade never mixes results.
REVISIONS: dict[Method, int] = {"single": 2, "cluster": 2, "simrank": 2, "fused": 2, "semantic": 2}

DEFAULT_MODEL = "facebook/dinov2-with-registers-small"
SIZE_STEP = 28  # two of the default model's patches
_USED_BY_ALL = ("method", "smoothness", "frames", "frame_step")
_USED: dict[Method, tuple[str, ...]] = {
    "single": ("texture_weight",),
    "cluster": ("texture_weight",),
    "simrank": ("texture_weight", "simrank_prior"),
    "fused": ("texture_weight",),
    "semantic": ("model", "size"),
}


class Settings(BaseModel):
    """The method and its options; docs/methods.md explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: Method = "semantic"
    texture_weight: float = Field(default=1.0, ge=0, le=4)
    simrank_prior: bool = True
    smoothness: float = Field(default=2.0, ge=0, le=8)
    model: str = DEFAULT_MODEL
    size: int = Field(default=224, ge=112, le=448)
    frames: bool = False
    frame_step: int = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if "size" not in self.used() and self.size != type(self).model_fields["size"].default:
            raise ValueError(f"size is a setting of method semantic, not of {self.method}")
        return self

    def used(self) -> dict[str, Any]:
        """The settings that bear on this method's results."""
        return self.model_dump(include={*_USED_BY_ALL, *_USED[self.method]})

    def over(self, stored: "Settings") -> "Settings":
        """A store's settings, changed only where these were given."""
        given = self.model_dump(exclude_unset=True)
        method = given.get("method", stored.method)
        kept = stored.model_dump(include={*_USED_BY_ALL, *_USED[method]} & stored.used().keys())
        return make_settings(**kept | given)

    @property
    def side(self) -> int:
        """Images are scaled to `side` x `side`; maps and masks are stored at that size."""
        return round(self.size / SIZE_STEP) * SIZE_STEP if self.method == "semantic" else 128

    @property
    def effort(self) -> int:
        """Roughly what an image costs a CPU, in images of `fused`."""
        return round(10 * (self.side / 224) ** 2) if self.method == "semantic" else 1

    @property
    def worker_bytes(self) -> int:
        """The most memory that a CPU worker needs."""
        return int(2**30 * max(self.side / 224, 1) ** 1.5)

    @property
    def revision(self) -> int:
        return REVISIONS[self.method]


def make_settings(**fields: Any) -> Settings:
    """`Settings(**fields)`, or a `UsageError` that names each wrong field."""
    try:
        return Settings(**fields)
    except ValidationError as error:
        problems = (
            f"{e['loc'][0]}={e['input']!r}: {e['msg']}" if e["loc"] else f"{e['ctx']['error']}"
            for e in error.errors()
        )
        raise UsageError(f"wrong setting {'; '.join(problems)}") from None
