"""Everything that decides what a result looks like. A store records it."""

from typing import Any

from pydantic import Field, ValidationError

from cosal_dask.errors import UsageError
from cosal_dask.saliency.registry import MethodKeywords, MethodSettings


class Keywords(MethodKeywords, total=False):
    """The fields of `Settings`, as keywords of a function."""

    smoothness: float
    frames: bool
    frame_step: int


class Settings(MethodSettings):
    """A method and its settings.

    Parameters
    ----------
    method : str
        "semantic", "fused", "cluster", "simrank" or "single".
    model, size : str, int
        For "semantic": a Hugging Face name or a folder, and the working size, from 112 to 448.
    texture_weight, simrank_prior : float, bool
        For the other methods: the weight of texture beside colour, and SimRank's saliency prior.
    smoothness : float
        From 0 to 8: how strongly a mask prefers a short outline.
    frames, frame_step : bool, int
        Whether folders hold the frames of videos, and which frames of a video file are taken.

    Examples
    --------
    >>> cd.Settings(size=300).side
    308
    """

    smoothness: float = Field(default=2.0, ge=0, le=8)
    frames: bool = False
    frame_step: int = Field(default=1, ge=1)

    def used(self) -> dict[str, Any]:
        """The settings that bear on this method's results."""
        return self.model_dump(exclude=MethodKeywords.__annotations__.keys() - self.record.settings)

    def over(self, stored: "Settings") -> "Settings":
        """A store's settings, changed only where these were given."""
        given = self.model_dump(exclude_unset=True)
        names = Settings(method=given.get("method", stored.method)).used().keys()
        return make_settings(**stored.model_dump(include=names & stored.used().keys()) | given)


def make_settings(**fields: Any) -> Settings:
    """`Settings(**fields)`, or a `UsageError` that names each wrong field."""
    try:
        return Settings(**fields)
    except ValidationError as error:
        problems = (
            "".join(f"{name}={e['input']!r}: " for name in e["loc"]) + e["msg"]
            for e in error.errors()
        )
        raise UsageError(
            f"wrong setting {'; '.join(problems)}".replace("Value error, ", "")
        ) from None
