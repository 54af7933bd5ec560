"""What is kept about each image to compare it with others. docs/retrieval.md lists the arrays."""

from collections.abc import Mapping

import numpy as np

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import Saliency
from cosal_dask.saliency.planes import resized
from cosal_dask.saliency.scaling import as_bytes

VECTORS = "vectors"
THUMBNAILS = "thumbnails"
DISTANCE_ARRAYS = (VECTORS,)  # what the default distance reads
REGION_ARRAYS = ("foreground", "background", "saliency_sums")  # what Eq. 12 reads

RGB_BINS, COLOUR_BINS, TEXTURE_BINS = 512, 324, 81
SIDES = (128, 224)
HALF_SALIENT = 16  # the weight of a pixel whose co-saliency is one half

# The length of each part of a vector; its square is the part's weight in the distance.
SCENE_COLOUR, OBJECT_COLOUR, SCENE_TEXTURE, OBJECT_TEXTURE = 115, 140, 190, 300
TOKENS, COLOUR_BESIDE_TOKENS = 256, 170
TOKEN_WEIGHTS = {"token": 1.0, "attended_token": 1.5, "object_token": 0.5}


def describe(backend: Backend, images: Array, found: Saliency, masks: Array) -> dict[str, Array]:
    images, maps, masks = (_sampled(backend, planes) for planes in (images, found.maps, masks))
    rgb, colours, textures = backend.pixel_codes(images, masks)
    maps = maps.reshape(len(images), -1)
    # Steep, because `_flattened` brings out whatever little weight the background keeps.
    weights = as_bytes(backend.xp.square(maps * maps))
    # An image without an object is described by all of itself.
    weights |= (weights.max(axis=1, keepdims=True) < HALF_SALIENT).astype(np.uint8)

    def counted(codes: Array, bins: int, length: int, weights: Array | None = None) -> Array:
        return _sized(backend, _flattened(backend, backend.histogram(codes, bins, weights)), length)

    if found.embeddings:
        both = counted(colours, COLOUR_BINS, 1) + counted(colours, COLOUR_BINS, 1, weights)
        parts = [
            _sized(backend, _blended_tokens(backend, found.embeddings), TOKENS),
            _sized(backend, both, COLOUR_BESIDE_TOKENS),
        ]
    else:
        parts = [
            counted(colours, COLOUR_BINS, SCENE_COLOUR),
            counted(colours, COLOUR_BINS, OBJECT_COLOUR, weights),
            counted(textures, TEXTURE_BINS, SCENE_TEXTURE),
            counted(textures, TEXTURE_BINS, OBJECT_TEXTURE, weights),
        ]
    xp = backend.xp
    return {
        VECTORS: xp.rint(xp.concatenate(parts, axis=1)).clip(-127, 127).astype(np.int8),
        THUMBNAILS: backend.thumbnails(images, 2 if images.shape[1] <= 128 else 4),
        **describe_regions(backend, rgb, maps, masks),
        **{name: tokens.astype(np.float16) for name, tokens in found.embeddings.items()},
    }


def describe_regions(backend: Backend, rgb: Array, maps: Array, masks: Array) -> dict[str, Array]:
    """Counts of `pixel_codes`' first codes inside and outside each mask, and Eq. 11's sums."""
    counts = backend.histogram(rgb, 2 * RGB_BINS).astype(np.uint16)
    maps, inside = maps.reshape(len(maps), -1), masks.reshape(len(maps), -1)
    within = backend.dot(maps[:, None], inside)[:, 0]
    without = backend.xp.maximum(backend.total(maps) - within, 0)
    return {
        "foreground": counts[:, RGB_BINS:],
        "background": counts[:, :RGB_BINS],
        "saliency_sums": backend.xp.stack([within, without], axis=1),
    }


def _sampled(backend: Backend, planes: Array) -> Array:
    """At the nearest of SIDES, which suit the thumbnails and keep counts within 16 bits."""
    side = min(SIDES, key=lambda known: abs(known - planes.shape[1]))
    if side == planes.shape[1]:
        return planes
    xp = backend.xp
    scaled = resized(backend, xp.moveaxis(planes, (1, 2), (-2, -1)).astype(np.float32), side)
    scaled = xp.moveaxis(scaled, (-2, -1), (1, 2))
    return scaled if planes.dtype == np.float32 else xp.rint(scaled).astype(planes.dtype)


def _flattened(backend: Backend, counts: Array) -> Array:
    """Counts to the power 3/8, so that a large plain area does not drown the rest."""
    sqrt = backend.xp.sqrt
    fourth_root = sqrt(sqrt(counts.astype(np.float32)))
    return fourth_root * sqrt(fourth_root)


def _sized(backend: Backend, rows: Array, length: float) -> Array:
    return rows * (length / backend.xp.sqrt(backend.total(rows * rows) + 1e-12))[:, None]


def _blended_tokens(backend: Backend, embeddings: Mapping[str, Array]) -> Array:
    return sum(
        _sized(backend, embeddings[name].astype(np.float32), weight)
        for name, weight in TOKEN_WEIGHTS.items()
        if name in embeddings
    )
