"""What is kept about each image to compare it with others. docs/distances.md lists the arrays."""

from collections.abc import Mapping
from functools import cache
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.local import LOCAL_TOKENS, local_tokens
from cosal_dask.errors import UsageError
from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import Saliency
from cosal_dask.saliency.planes import resized
from cosal_dask.saliency.scaling import as_bytes

By = Literal["object", "scene"]

VECTORS, SCENE_VECTORS = "vectors", "scene_vectors"
THUMBNAILS = "thumbnails"
DISTANCE_ARRAYS = (VECTORS,)  # what the default distance reads
REGION_ARRAYS = ("foreground", "background", "saliency_sums")  # what Eq. 12 reads

RGB_BINS, COLOUR_BINS, TEXTURE_BINS = 512, 324, 81
SIDES = (128, 224)
LENGTH = 2**8.5  # of a vector, before it is rounded to whole numbers

# The weight of each part of a vector.
COLOUR_BESIDE_TOKENS, COUNT_POWER = 0.7, 0.4
SCENE_TOKENS = {"token": 1.0, "attended_token": 4.0}
SCENE_BESIDE_OBJECT = 1.3  # these tokens attend mostly to the object too
SCENE_BESIDE_OWN_COLOURS = 0.5
TEXTURE_BESIDE_COLOUR = 2.0

RIM = 0.1  # of the side
RIM_WEIGHT = 30  # a pixel in the rim speaks this much more against its colour being the object's


def vectors_name(by: By) -> str:
    """The stored array that a distance reads."""
    if by not in get_args(By):
        raise UsageError(f"by must be 'object' or 'scene', not {by!r}")
    return VECTORS if by == "object" else SCENE_VECTORS


def describe(backend: Backend, images: Array, found: Saliency, masks: Array) -> dict[str, Array]:
    images, maps, masks = (_sampled(backend, planes) for planes in (images, found.maps, masks))
    rgb, colours, textures = backend.pixel_codes(images, masks)
    has_object = (maps.max(axis=(1, 2)) >= 0.5)[:, None]
    # An image without an object is described by all of itself.
    focus = backend.xp.maximum(maps.reshape(len(maps), -1), ~has_object)
    if found.embeddings:
        described = _by_tokens(backend, colours, focus, found.embeddings, has_object)
        described[LOCAL_TOKENS] = local_tokens(backend, images, focus, found.details)
    else:
        described = _by_colours(backend, colours, textures, focus, images.shape[1])
    return {
        **described,
        THUMBNAILS: backend.thumbnails(images, 2 if images.shape[1] <= 128 else 4),
        **describe_regions(backend, rgb, maps, masks),
        **{name: tokens.astype(np.float16) for name, tokens in found.embeddings.items()},
    }


def _by_tokens(
    backend: Backend, colours: Array, focus: Array, tokens: Mapping[str, Array], has_object: Array
) -> dict[str, Array]:
    scene = backend.with_length(sum(weight * tokens[name] for name, weight in SCENE_TOKENS.items()))
    own = has_object * tokens["object_token"] + SCENE_BESIDE_OBJECT * scene
    # Steep, because that power brings out whatever little weight the background keeps.
    weights = as_bytes(backend.xp.square(focus * focus))
    return {
        name: _vector(backend, (learned, 1), (counts**COUNT_POWER, COLOUR_BESIDE_TOKENS))
        for name, learned, counts in (
            (VECTORS, own, backend.histogram(colours, COLOUR_BINS, weights)),
            (SCENE_VECTORS, scene, backend.histogram(colours, COLOUR_BINS)),
        )
    }


def _by_colours(
    backend: Backend, colours: Array, textures: Array, focus: Array, side: int
) -> dict[str, Array]:
    """These methods' maps take in much of the backdrop, so colours that the rim lacks count."""
    xp = backend.xp
    weights = as_bytes(xp.square(xp.square(focus * focus)))
    on_object = backend.histogram(colours, COLOUR_BINS, weights).astype(np.float32) / 255
    on_rim = backend.histogram(colours[:, backend.to_device(_rim(side))], COLOUR_BINS)
    odds = on_object / (on_object + RIM_WEIGHT * on_rim.astype(np.float32) + 3)
    scene_colours = backend.with_length(
        _flattened(backend, backend.histogram(colours, COLOUR_BINS))
    )
    own_colours = backend.with_length(xp.sqrt(on_object) * odds)
    own_colours += SCENE_BESIDE_OWN_COLOURS * scene_colours
    scene_texture, own_texture = (
        backend.with_length(_flattened(backend, backend.histogram(textures, TEXTURE_BINS, each)))
        for each in (None, weights)
    )
    both = (own_texture, TEXTURE_BESIDE_COLOUR), (scene_texture, TEXTURE_BESIDE_COLOUR)
    return {
        VECTORS: _vector(backend, (own_colours, 1), *both),
        SCENE_VECTORS: _vector(backend, (scene_colours, 1), both[1]),
    }


@cache
def _rim(side: int) -> NDArray[np.intp]:
    off_centre = abs(np.indices((side, side)) + 0.5 - side / 2).max(axis=0)
    return np.flatnonzero(off_centre > (0.5 - RIM) * side)


def _vector(backend: Backend, *weighted_parts: tuple[Array, float]) -> Array:
    scale = LENGTH / sum(weight**2 for _, weight in weighted_parts) ** 0.5
    parts = [backend.with_length(part, scale * weight) for part, weight in weighted_parts]
    return backend.xp.rint(backend.xp.concatenate(parts, axis=1)).clip(-127, 127).astype(np.int8)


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
