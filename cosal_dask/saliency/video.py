"""A video's foreground: a method's maps, weighed by motion and kept steady from frame to frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import Saliency
from cosal_dask.saliency.features import COLOUR_BINS, colour_bins
from cosal_dask.saliency.motion import enlarge, measure_motion
from cosal_dask.saliency.scaling import as_bytes, calibrate

Rows = NDArray[np.intp]
Floats = NDArray[np.float32]

MOTION_INERTIA = 0.5
MAP_INERTIA = 0.4
STILL_VOTE = 0.02  # of a frame in which only the camera moves, on what the object looks like
FOREIGN = 0.8  # a frame is from another film if its colours are less alike than this, against most
OBJECT_COLOURS = 0.4  # a mask needs this share of the usual support from the object's colours
WITHOUT_MOTION = 0.35  # and this much more if it stands still while the object mostly moves
SHARPNESS = 10  # of presence around these limits


@dataclass(frozen=True)
class Clip:
    """Frames, as rows of a group's images in order of time."""

    rows: Rows
    follows: NDArray[np.bool_]  # whether each comes straight after the one before it
    witnesses: int  # so many leading frames say what the video's object is

    @classmethod
    def whole(cls, rows: Rows) -> Self:
        """A picture that comes up again counts only the first time."""
        first = np.sort(np.unique(rows, return_index=True)[1])
        return cls(rows[first], first > 0, len(first))

    @classmethod
    def chunk(cls, sample: Rows, rows: Rows) -> Self:
        """Part of a long video, after pairs of frames from all over it."""
        follows = np.r_[np.arange(len(sample)) % 2, np.arange(len(rows))] > 0
        return cls(np.r_[sample, rows], follows, len(sample))


def follow_object(
    backend: Backend,
    images: NDArray[np.uint8],
    clip: Clip,
    found: Saliency,
    start: int,
    learned: bool,
) -> None:
    """Revise `found` from row `start` on, where it holds a method's results for `images`.

    With `learned`, its maps already have the shapes of objects, and motion only chooses among them.
    """
    if len(clip.rows) < 2:
        return
    xp, rows, shape = backend.xp, backend.to_device(start + clip.rows), (-1, *images.shape[1:3])
    motion = measure_motion([images[row] for row in clip.rows], clip.follows)
    votes = np.maximum(motion.activity, np.float32(STILL_VOTE) * ~motion.fixed_camera)

    def in_slabs(function: Callable[..., Array], *arrays: Array) -> Array:
        return backend.in_slabs(function, 32 * shape[1] * shape[2], *arrays)

    def colours_under(bins: Array, weights: Array) -> Array:
        return backend.histogram(bins, COLOUR_BINS, as_bytes(weights)).astype(np.float32) / 255

    moving = motion.steady(motion.moving, MOTION_INERTIA)
    cues = in_slabs(
        lambda some, planes: _with_motion(backend, found.maps[some], planes, learned), rows, moving
    )
    bins = in_slabs(lambda some: colour_bins(backend.lab(images[some])), clip.rows)
    seen = backend.to_host(backend.histogram(bins, COLOUR_BINS)).astype(np.float32)
    seeds = backend.to_host(
        in_slabs(lambda codes, cue: colours_under(codes, calibrate(backend, cue) ** 2), bins, cues)
    )
    # How often each colour is the object's.
    odds = _mean(seeds, votes) / (_mean(seen, votes) + 1)

    def with_colour(codes: Array, cue: Array) -> Array:
        table = xp.broadcast_to(backend.to_device(odds), (len(codes), COLOUR_BINS))
        blurred = backend.blur(cue.reshape(shape)).reshape(cue.shape)
        return calibrate(backend, xp.sqrt(backend.lookup(codes, table) * blurred))

    if not learned:
        cues = in_slabs(with_colour, bins, cues)
    maps = backend.to_device(motion.steady(backend.to_host(cues).reshape(shape), MAP_INERTIA))
    inside = backend.histogram(bins, COLOUR_BINS, (maps > 0.5).reshape(bins.shape))
    margin = np.minimum(
        _belonging(seeds, seen, votes[: clip.witnesses]),
        _support(backend.to_host(inside), odds, motion.activity, votes),
    )
    presence = (0.5 + SHARPNESS * _without_blips(margin, motion.shots) / 2).clip(0, 1)
    # Below one half, no pixel of a frame without the object gets into its mask.
    maps *= backend.to_device(np.where(presence < 0.5, presence, 1), np.float32)[:, None, None]
    found.maps[rows], found.presence[rows] = maps, backend.to_device(presence, np.float32)


def _with_motion(backend: Backend, maps: Array, moving: Floats, learned: bool) -> Array:
    """Scores (n, side * side). Where nothing moves in a frame, its map stands."""
    count, side = maps.shape[:2]
    still = backend.to_device(1 - moving.max(axis=(1, 2)))[:, None]
    speeds = backend.to_device(np.stack([enlarge(plane, side).ravel() for plane in moving]))
    maps = maps.reshape(count, -1)
    if learned:
        return maps
    return speeds * (0.5 + maps) + still * (0.25 + maps)


def _mean(values: NDArray[Any], votes: Floats) -> NDArray[Any]:
    """Over frames, by their votes; zero if none has any."""
    return np.asarray(np.einsum("i,i...", votes, values) / (votes.sum() + np.float32(1e-9)))


def _belonging(objects: Floats, scenes: Floats, votes: Floats) -> NDArray[Any]:
    """Negative for a frame whose object and scene both are unlike most of the witnesses'.

    Colours are compared by Bhattacharyya's coefficient. In a film of many scenes none is foreign.
    """
    votes, likeness = votes + np.float32(STILL_VOTE**2), []
    for counts in (objects, scenes):
        roots = np.sqrt(counts / (counts.sum(axis=1, keepdims=True) + 1e-9))
        overlaps = roots @ roots[: len(votes)].T
        likeness.append(np.quantile(overlaps, 2 / 3, axis=1, weights=votes, method="inverted_cdf"))
    closer = np.maximum(*likeness)
    usual = np.quantile(closer[: len(votes)], 0.5, weights=votes, method="inverted_cdf")
    return np.asarray(closer / usual - FOREIGN if usual > FOREIGN else np.ones_like(closer))


def _support(inside: NDArray[Any], odds: Floats, activity: Floats, votes: Floats) -> NDArray[Any]:
    """Negative for a frame whose mask holds colours that are seldom the object's."""
    support = (inside * odds).sum(axis=1) / inside.sum(axis=1).clip(1)
    stillness = (_mean(activity, votes) - activity).clip(0)
    needed = OBJECT_COLOURS + WITHOUT_MOTION * stillness
    return np.asarray(support / (_mean(support, votes) + 1e-9) - needed)


def _without_blips(values: NDArray[Any], shots: Rows) -> NDArray[Any]:
    """The median of each value and its two neighbours in the same shot."""
    frames = np.arange(len(values))
    around = (frames + np.array([[-1], [0], [1]])).clip(0, len(values) - 1)
    return np.asarray(np.median(values[np.where(shots[around] == shots, around, frames)], axis=0))
