"""Auto-context (Tu and Bai, 2010), and its file: numbers in JSON, so loading runs no code."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cosal_dask.errors import CosalError, UsageError
from cosal_dask.io import outputs
from cosal_dask.io.images.picture import Picture
from cosal_dask.io.images.scaling import Pixels, scale_map, shrink
from cosal_dask.io.loading import as_picture
from cosal_dask.learning.features import APPEARANCE, CODES, CONTEXT, SIDE, Floats, View
from cosal_dask.learning.tokens import Detector, Number

MAX_ROUNDS = 10
MAX_FILE_BYTES = 2**24
NO_TOKENS = np.zeros((SIDE, SIDE), np.float32)

_OPENING = b'{"format":"cosal-dask auto-context"'
_STRICT = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

Table = Annotated[list[Number], Field(min_length=CODES, max_length=CODES)]


class Round(BaseModel):
    """A logistic regression on appearance and context. The first has no weight on context."""

    model_config = _STRICT

    weights: list[Number] = Field(min_length=APPEARANCE + CONTEXT, max_length=APPEARANCE + CONTEXT)
    bias: Number
    token_weight: Number = 0
    agreement: Number = 0  # max-F against the masks that it learned from

    def opinion(self, planes: list[Floats], by_tokens: Floats) -> Floats:
        half_logits = (self.bias + self.token_weight * by_tokens) / 2
        for plane, weight in zip(planes, self.weights, strict=False):
            cv2.scaleAdd(plane, weight / 2, half_logits, half_logits)
        return np.asarray((1 + np.tanh(half_logits)) / 2)


class Model(BaseModel):
    """Finds one group's object in any image. `learn` makes one."""

    model_config = _STRICT

    format: Literal["cosal-dask auto-context"] = "cosal-dask auto-context"
    version: Literal[1, 2] = 2
    group: str
    images: int
    rounds: list[Round] = Field(min_length=1, max_length=MAX_ROUNDS + 1, repr=False)
    likelihoods: list[Table] = Field(min_length=4, max_length=4, repr=False)
    tokens: Detector | None = None

    @property
    def side(self) -> int:
        """The size that images are scaled to."""
        return self.tokens.settings.side if self.tokens else SIDE

    @cached_property
    def _tables(self) -> Floats:
        return np.array(self.likelihoods, np.float32).reshape(2, 2, CODES)

    def predict(self, image: Any, rounds: int | None = None) -> NDArray[np.float32]:
        """A map in [0, 1] at the size of `image`: a path, a URL, an array or a Pillow image."""
        picture = as_picture(image, self.side)
        saliency = scale_map(self.classify(picture, rounds), picture.size)
        return saliency if picture.alpha is None else saliency * (picture.alpha > 0)

    def classify(self, picture: Picture, rounds: int | None = None) -> Pixels:
        """A map of bytes (SIDE, SIDE), after so many rounds of context, or all."""
        first, *later = self.up_to(rounds)
        pixels = picture.rgb(self.side)
        view, by_tokens = View.of(shrink(pixels, SIDE)), NO_TOKENS
        if self.tokens:
            by_tokens = self.tokens.plane(pixels)
        appearance = view.appearance(self._tables)
        opinion = first.opinion(appearance, by_tokens)
        for round in later:
            opinion = round.opinion(appearance + view.context(opinion), by_tokens)
        return np.asarray(cv2.convertScaleAbs(opinion, alpha=255))

    def up_to(self, rounds: int | None) -> list[Round]:
        if rounds is not None and not 0 <= rounds < len(self.rounds):
            raise UsageError(f"this model can do 0 to {len(self.rounds) - 1} rounds, not {rounds}")
        return self.rounds if rounds is None else self.rounds[: rounds + 1]

    def save(self, file: str | os.PathLike[str]) -> None:
        """An older model is replaced, but no other file."""
        path = Path(file)
        outputs.check_replaceable(path, "model", lambda old: old.read(len(_OPENING)) == _OPENING)
        path.parent.mkdir(parents=True, exist_ok=True)
        with outputs.replacing(path) as stream:
            stream.write(self.model_dump_json().encode())


def load_model(file: str | os.PathLike[str]) -> Model:
    """Read what `Model.save` or `cosal learn` wrote.

    Parameters
    ----------
    file : path

    Returns
    -------
    Model

    Examples
    --------
    >>> cd.learn("out.zarr", "dahlia", rounds=0).save("dahlia.json")
    >>> cd.load_model("dahlia.json").group
    'dahlia'
    """
    with Path(file).open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is above the limit of {MAX_FILE_BYTES >> 20} MiB")
        return Model.model_validate(json.loads(data))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        cause = "it is not JSON, or is cut short"
    except ValueError as error:
        cause = str(error)
    raise CosalError(f"{file} is not a model that this `cosal learn` writes: {cause}")
