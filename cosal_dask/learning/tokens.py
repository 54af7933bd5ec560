"""What a `semantic` store adds to the classifier: where the backbone's tokens see the object."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Self, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from cosal_dask.errors import CosalError
from cosal_dask.io.images.scaling import Pixels
from cosal_dask.learning.features import SIDE, Floats
from cosal_dask.settings import Settings

if TYPE_CHECKING:
    from cosal_dask.saliency.semantic.method import Semantic

RIDGE = 1e-3  # for each patch, whose token has unit length
LIMIT = 6  # on the logits, so that the surest places do not set the scale

Number = Annotated[float, Field(ge=-1e6, le=1e6)]


class Detector(BaseModel):
    """Linear in the backbone's own tokens, so that it outlives a change to the other networks."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str
    size: int = Field(ge=112, le=448)
    weights: list[Number] = Field(min_length=2, max_length=4097, repr=False)  # the last is a bias

    @property
    def settings(self) -> Settings:
        return Settings(model=self.model, size=self.size)

    @classmethod
    def fit(
        cls, settings: Settings, images: Sequence[Pixels], masks: NDArray[np.uint8]
    ) -> tuple[Self, list[Floats]]:
        """From images and masks at the working size. Also gives each image's `plane`."""
        from sklearn.linear_model import Ridge

        method = _method(settings)
        encoded = method.encode(np.stack(images))
        tokens = method.everyday.tokens(encoded.looks, encoded.lengths)
        grid = (round(tokens.shape[1] ** 0.5),) * 2
        cover = [
            cv2.resize(mask.astype(np.float32), grid, interpolation=cv2.INTER_AREA)
            for mask in masks
        ]
        rows = tokens.reshape(-1, tokens.shape[2])
        ridge = Ridge(RIDGE * len(rows)).fit(rows, np.ravel(cover))
        scores = ridge.predict(rows).reshape(len(tokens), -1)
        # From 0 on the background to 1 at a usual image's best place.
        low = np.average(scores.ravel(), weights=1 - np.ravel(cover))
        weights = np.append(ridge.coef_, ridge.intercept_ - low) / (
            np.median(scores.max(1)) - low + 1e-6
        )
        found = cls(model=settings.model, size=settings.size, weights=weights.tolist())
        return found, list(map(_plane, method.find(np.stack(images), np.float32(weights), encoded)))

    def plane(self, image: Pixels) -> Floats:
        """Logits (SIDE, SIDE) for RGB at the working size."""
        method = _method(self.settings)
        if len(self.weights) != len(method.everyday.mean) + 1:
            raise CosalError(f"the model was not learned with {self.model} as that is now")
        return _plane(method.find(image[None], np.array(self.weights, np.float32))[0])


def _method(settings: Settings) -> "Semantic":
    from cosal_dask.analysis.analyser import shared_analyser

    return cast("Semantic", shared_analyser(settings, "cpu").method)


def _plane(saliency: Floats) -> Floats:
    small = cv2.resize(saliency, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return np.asarray((2 * np.arctanh(0.9999 * (2 * small - 1))).clip(-LIMIT, LIMIT), np.float32)
