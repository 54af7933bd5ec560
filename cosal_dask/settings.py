"""Everything that decides what a result looks like. A store records it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cosal_dask.errors import UsageError

Method = Literal["single", "cluster", "simrank", "fused", "semantic"]

# Raised whenever a method's output changes, so that an upgrade never mixes results.
REVISIONS: dict[Method, int] = {"single": 1, "cluster": 1, "simrank": 1, "fused": 1, "semantic": 1}


class Settings(BaseModel):
    """The method and its options; docs/methods.md explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: Method = "fused"
    texture_weight: float = Field(default=1.0, ge=0, le=4)
    simrank_prior: bool = True
    smoothness: float = Field(default=2.0, ge=0, le=8)
    model: str = "facebook/dinov2-with-registers-small"
    frame_step: int = Field(default=1, ge=1)

    @property
    def side(self) -> int:
        """Images are scaled to `side` x `side`; maps and masks are stored at that size."""
        return 224 if self.method == "semantic" else 128

    @property
    def effort(self) -> int:
        """Roughly what an image costs a CPU, in images of the default method."""
        return 30 if self.method == "semantic" else 1

    @property
    def revision(self) -> int:
        return REVISIONS[self.method]


def make_settings(**fields: Any) -> Settings:
    """`Settings(**fields)`, or a `UsageError` that names each wrong field."""
    try:
        return Settings(**fields)
    except ValidationError as error:
        problems = (f"{e['loc'][0]}={e['input']!r}: {e['msg']}" for e in error.errors())
        raise UsageError(f"wrong setting {'; '.join(problems)}") from None
