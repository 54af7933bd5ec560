"""Which images stand for a group, and how a large group is cut into chunks."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

S = TypeVar("S", bound=Sequence[Any] | NDArray[Any])
Images = NDArray[np.uint8]

CHUNK = 256  # the most images of one group that are analysed together
SAMPLE = 48  # the most images that a group's model is fitted on


def in_chunks(images: S) -> Iterator[S]:
    return (cast(S, images[start : start + CHUNK]) for start in range(0, len(images), CHUNK))


def reference_rows(order: Sequence[int] | NDArray[np.intp], is_video: bool) -> list[int]:
    """The images, spread over `order`, that stand for a group of several chunks; or else none."""
    return [int(order[i]) for i in sample_indices(len(order), is_video)] * (len(order) > CHUNK)


def sample_indices(count: int, in_pairs: bool = False) -> list[int]:
    """The images that stand for a group of `count`, evenly spaced. Pairs of frames show motion."""
    taken = min(count, SAMPLE)
    if in_pairs and count > 2 * SAMPLE:
        return [first + i for first in sample_indices(count)[::2] for i in (0, 1)]
    return [(2 * i + 1) * count // (2 * taken) for i in range(taken)]


def content_keys(images: Images) -> NDArray[np.uint64]:
    """A number for each image that rises with its brightness, so that noise leaves their order.

    The low bits, a hash, tell apart pictures that are equally bright.
    """
    digests = (hashlib.sha256(np.ascontiguousarray(image).data).digest()[:8] for image in images)
    brightness = images.reshape(len(images), -1).sum(axis=1, dtype=np.uint32).astype(np.uint64)
    return np.asarray(brightness << 38 | np.frombuffer(b"".join(digests), "<u8") >> 26)


def content_order(images: Images) -> NDArray[np.intp]:
    """An order in which names and listing order play no part."""
    return np.argsort(content_keys(images))
