"""The method that the settings name."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cosal_dask.kernels import Device
from cosal_dask.saliency.batch import Batch, Saliency
from cosal_dask.saliency.cluster import cluster_saliency, image_layer
from cosal_dask.saliency.features import pixel_features
from cosal_dask.settings import Settings


def load_method(settings: Settings, device: Device) -> Callable[[Batch], Saliency]:
    if settings.method == "semantic":
        from cosal_dask.saliency.semantic import Semantic

        return Semantic(settings, device)
    return partial(bottom_up, settings)


def bottom_up(settings: Settings, batch: Batch) -> Saliency:
    features = pixel_features(batch.backend, batch.images, settings.texture_weight)
    layer = image_layer if settings.method == "single" else cluster_saliency
    maps = layer(batch, features)
    low, high = maps.min(axis=1, keepdims=True), maps.max(axis=1, keepdims=True)
    maps = (maps - low) / batch.backend.xp.maximum(high - low, 1e-3)
    return Saliency(
        maps.reshape(batch.images.shape[:3]), batch.backend.xp.ones(len(maps), np.float32)
    )
