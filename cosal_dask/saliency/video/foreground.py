"""A video's foreground: a method's maps, weighed by motion and kept steady from frame to frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.batch import LearnedSaliency, Saliency
from cosal_dask.saliency.features import COLOUR_BINS, colour_bins
from cosal_dask.saliency.scaling import as_bytes, calibrate
from cosal_dask.saliency.video.motion import Floats, Motion, all_resized, measure_motion
from cosal_dask.saliency.video.token_match import token_match, voted_mean

Rows = NDArray[np.intp]

MOTION_INERTIA = 0.5
MAP_INERTIA = 0.35
STILL_INERTIA = 0.8  # where only the camera moves, the flow can be followed much further
STILL_VOTE = 0.02  # of a frame in which only the camera moves, on what the object looks like
FOREIGN = 0.8  # a frame is from another film if its colours are less alike than this, against most
OBJECT_COLOURS = 0.4  # a mask needs this share of the usual support from the object's colours
WITHOUT_MOTION = 0.35  # and this much more if it stands still while the object mostly moves
STOPPED = 0.7  # the overlap with its usual colour counts that such a mask needs, as a share
PEAK = 0.5  # a frame without so good a match of tokens lacks the object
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

    def motion(self, images: NDArray[np.uint8]) -> Motion:
        """It needs no device."""
        motion = measure_motion([images[row] for row in self.rows], self.follows)
        motion.steady(motion.moving, MOTION_INERTIA)
        return motion


def follow_object(
    backend: Backend,
    images: NDArray[np.uint8],
    clip: Clip,
    motion: Motion,
    found: Saliency,
    outlines: Array,
    start: int,
) -> None:
    """Revise `found`, and the pictures whose `outlines` its masks follow, from row `start` on.

    That is where both stand for `images`.
    """
    if len(clip.rows) < 2:
        return
    rows, side = backend.to_device(start + clip.rows), images.shape[1]
    votes = np.maximum(motion.activity, np.float32(STILL_VOTE) * ~motion.fixed_camera)

    def in_slabs(function: Callable[..., Array], *arrays: Array) -> Array:
        return backend.in_slabs(function, 32 * side**2, *arrays)

    def colours_under(codes: Array, cue: Array) -> Array:
        weights = as_bytes(calibrate(backend, cue) ** 2)
        return backend.histogram(codes, COLOUR_BINS, weights).astype(np.float32) / 255

    cues = in_slabs(
        lambda some, moving: _with_motion(backend, found.maps[some], moving), rows, motion.moving
    )
    bins = in_slabs(lambda some: colour_bins(backend.lab(images[some])), clip.rows)
    seen = backend.to_host(backend.histogram(bins, COLOUR_BINS)).astype(np.float32)
    seeds = backend.to_host(in_slabs(colours_under, bins, cues))
    belonging = _belonging(seeds, seen, votes[: clip.witnesses])
    votes *= belonging > 0
    # How often each colour is the object's.
    odds = voted_mean(seeds, votes) / (voted_mean(seen, votes) + 1)

    def with_colour(codes: Array, cue: Array) -> Array:
        table = backend.xp.broadcast_to(backend.to_device(odds), (len(codes), COLOUR_BINS))
        blurred = backend.blur(cue.reshape(-1, side, side)).reshape(cue.shape)
        return calibrate(backend, backend.xp.sqrt(backend.lookup(codes, table) * blurred))

    def steadied(planes: Array) -> Array:
        on_host = backend.to_host(planes).reshape(-1, side, side)
        inertia = MAP_INERTIA if motion.activity.any() else STILL_INERTIA
        with backend.off_turn():
            motion.steady(on_host, inertia)
        return backend.to_device(on_host)

    if not votes.any():  # nothing ever moves, so the method knows best
        maps, support = steadied(found.maps[rows]), backend.to_host(found.presence[rows]) - 0.5
        for channel in range(3):  # or else the sensor's noise would make still outlines shiver
            with backend.off_turn():
                planes = images[clip.rows, ..., channel].astype(np.float32)
                motion.steady(planes, STILL_INERTIA)
            outlines[rows, :, :, channel] = backend.to_device(planes.round(), np.uint8)
    elif isinstance(found, LearnedSaliency):
        del cues
        match = token_match(backend, found, rows, motion, votes)
        maps = steadied(
            in_slabs(found.redraw, rows, backend.to_device(match.reshape(len(rows), -1)))
        )
        support = match.max(axis=(1, 2)) - PEAK
    else:
        maps = steadied(in_slabs(with_colour, bins, cues))
        inside = backend.histogram(bins, COLOUR_BINS, (maps > 0.5).reshape(bins.shape))
        support = _colour_support(backend.to_host(inside), odds, motion.activity, votes)
    margin = _without_blips(np.minimum(belonging, support), motion.shots)
    presence = (0.5 + SHARPNESS * margin / 2).clip(0, 1)
    # Below one half, no pixel of a frame without the object gets into its mask.
    maps *= backend.to_device(np.where(presence < 0.5, presence, 1), np.float32)[:, None, None]
    found.maps[rows], found.presence[rows] = maps, backend.to_device(presence, np.float32)


def _with_motion(backend: Backend, maps: Array, moving: Floats) -> Array:
    """Scores (n, side * side). Where nothing moves in a frame, its map stands."""
    still = backend.to_device(1 - moving.max(axis=(1, 2)))[:, None, None]
    speeds = backend.to_device(all_resized(moving, maps.shape[1]))
    return (speeds * (0.5 + maps) + still * (0.25 + maps)).reshape(len(maps), -1)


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


def _colour_support(
    inside: NDArray[Any], odds: Floats, activity: Floats, votes: Floats
) -> NDArray[Any]:
    """Negative for a frame whose mask holds colours that are seldom the object's.

    Where a mostly moving object may have stopped or left, the mask must be of its size too.
    """
    areas, usual = inside.sum(axis=1), voted_mean(inside, votes)
    support = (inside * odds).sum(axis=1) / areas.clip(1)
    dice = 2 * np.minimum(inside, usual).sum(axis=1) / (areas + usual.sum() + 1)
    stillness = (voted_mean(activity, votes) - activity).clip(0)
    by_colour, by_size = (values / (voted_mean(values, votes) + 1e-9) for values in (support, dice))
    by_colour -= OBJECT_COLOURS + WITHOUT_MOTION * stillness
    by_size += 1 / SHARPNESS - STOPPED * stillness
    return np.asarray(np.minimum(by_colour, by_size))


def _without_blips(values: NDArray[Any], shots: Rows) -> NDArray[Any]:
    """The median of each value and its two neighbours in the same shot."""
    frames = np.arange(len(values))
    around = (frames + np.array([[-1], [0], [1]])).clip(0, len(values) - 1)
    return np.asarray(np.median(values[np.where(shots[around] == shots, around, frames)], axis=0))
