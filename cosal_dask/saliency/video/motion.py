"""What moves in a video, apart from the camera. This runs on the host, on OpenCV's optical flow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Frames = NDArray[np.uint8]
Floats = NDArray[np.float32]

SIDE = 64  # flow is measured at this size, and lengths here are in its pixels
SAME_SHOT = 0.3  # the share of a frame's detail that must be found again in the next
STILL = 0.05  # shifts this small are noise
GREY_NOISE = 3.0
MISALIGNMENT = 0.25  # the share of an edge's contrast that a static edge may change by, in a pan
LEAST_AREA = 4  # pixels; twice as many surely are something that moves
FAR = 8  # frames

_Y, _X = (np.indices((SIDE, SIDE), np.float32).reshape(2, -1) + 0.5) / SIDE - 0.5
_CAMERA_TERMS = np.stack([_X**0, _X, _Y, _X * _X, _X * _Y, _Y * _Y], axis=1)
_FITTED = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)[1::3, 1::3].ravel()
_OUTWARDNESS = (2 * np.maximum(abs(_X), abs(_Y))[_FITTED]) ** 2


@dataclass(frozen=True)
class Motion:
    """For each of n frames. An axis of 2 is towards the frame before, and the frame after."""

    flows: Floats  # (n, 2, SIDE, SIDE, 2): x and y shifts
    trust: Floats  # (n, 2, SIDE, SIDE): 1 where the flow holds both ways, 0 across a cut
    moving: Floats  # (n, SIDE, SIDE) in [0, 1]: speed against the background
    activity: Floats  # (n,) in [0, 1]: does anything move against the background?
    fixed_camera: NDArray[np.bool_]  # (n,)
    shots: NDArray[np.intp]  # (n,): a number that changes at each cut

    def steady(self, planes: Floats, inertia: float) -> Floats:
        """Blend square planes (n, s, s), in place, along the flow: forwards, then backwards."""
        side = planes.shape[1]
        for way, order in enumerate([range(1, len(planes)), range(len(planes) - 2, -1, -1)]):
            for frame in order:
                if self.trust[frame, way].any():
                    flow = resized(self.flows[frame, way] * (side / SIDE), side)
                    weight = resized(self.trust[frame, way] * inertia, side)
                    carried = _pull(planes[frame + 2 * way - 1], flow)
                    planes[frame] += weight * (carried - planes[frame])
        return planes


def resized(plane: Floats, side: int) -> Floats:
    method = cv2.INTER_AREA if side < len(plane) else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(plane, (side, side), interpolation=method), np.float32)


def all_resized(planes: Floats, side: int) -> Floats:
    return np.stack([resized(plane, side) for plane in planes])


@cache
def _grid(side: int) -> Floats:
    return np.dstack(np.meshgrid(np.arange(side), np.arange(side))).astype(np.float32)


def _small_grey(frame: Frames) -> Frames:
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    # Stripes finer than the small frame would seem to move against a pan.
    smooth = cv2.GaussianBlur(grey, (0, 0), 0.6 * len(grey) / SIDE)
    return np.asarray(cv2.resize(smooth, (SIDE, SIDE), interpolation=cv2.INTER_AREA))


def _flow_finder() -> Any:
    """Dense inverse search (Kroeger, Timofte, Dai and Van Gool, 2016)."""
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    finder.setFinestScale(0)
    finder.setPatchSize(4)
    finder.setPatchStride(2)
    finder.setGradientDescentIterations(8)
    finder.setVariationalRefinementIterations(2)
    return finder


def _pull(values: NDArray[Any], flow: Floats) -> NDArray[Any]:
    places = _grid(len(values)) + flow
    return cv2.remap(values, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _length(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2))


def _middle(values: NDArray[Any]) -> float:
    """The median, in a fifth of the time of `np.median` on so few values."""
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2])


def _pan(first: Frames, second: Frames) -> Floats:
    """A large shift of the whole frame, which the flow's own search would lose; or else none."""
    shift, peak = cv2.phaseCorrelate(first.astype(np.float32), second.astype(np.float32))
    return np.rint(np.array(shift, np.float32)) * (peak > 0.1 and max(map(abs, shift)) > 1.5)


def _match(finder: Any, first: Frames, second: Frames) -> tuple[Floats, NDArray[np.bool_], float]:
    """The flow each way, where each leads back to its start, and the share of detail that does."""
    pan = _pan(first, second)
    ways = (first, second, pan), (second, first, -pan)
    flows = np.stack([finder.calc(a, _pull(b, shift), None) + shift for a, b, shift in ways])
    holds = _length(flows + np.stack([_pull(flows[1], flows[0]), _pull(flows[0], flows[1])])) < 1
    detail = np.stack([cv2.absdiff(grey, cv2.blur(grey, (5, 5))) for grey in (first, second)])
    return flows, holds, float((detail * holds).sum() / max(detail.sum(), 1))


def _camera_flow(flow: Floats) -> Floats:
    """The smooth field that most of the frame follows, its rim above all: a reweighted fit."""
    terms, shifts = _CAMERA_TERMS[_FITTED], flow.reshape(-1, 2)[_FITTED]
    errors = _length(shifts - np.median(shifts[_OUTWARDNESS > 0.5], axis=0))
    for _ in range(3):
        typical = _middle(errors) + STILL
        weighted = terms.T * (_OUTWARDNESS / (1 + (errors / typical) ** 2) ** 2)
        fit = np.linalg.solve(
            weighted @ terms + 1e-4 * np.eye(6, dtype=np.float32), weighted @ shifts
        )
        errors = _length(shifts - terms @ fit)
    return np.asarray(_CAMERA_TERMS @ fit, np.float32).reshape(flow.shape)


class _Movement(NamedTuple):
    """What moves against the background between one frame and another."""

    shares: Floats | float  # each pixel's speed, as a share of the object's
    activity: float  # how surely there is such an object
    camera_speed: float


def _movement(grey: Frames, other: Frames, flow: Floats) -> _Movement:
    camera = _camera_flow(flow)
    change = grey.astype(np.float32) - _pull(other.astype(np.float32), camera)
    change = cv2.blur(abs(change - _middle(change[::4, ::4])), (3, 3))
    # Flow is guesswork on flat ground, so it counts only where the camera's leaves a difference.
    contrast = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    camera_speed = float(_length(camera[::8, ::8]).mean())
    tolerance = GREY_NOISE + np.float32(min(STILL + camera_speed, MISALIGNMENT)) * contrast
    speeds = _length(flow - camera) * np.minimum(change / GREY_NOISE, 1)
    fast = np.partition(speeds, rank := round(0.97 * speeds.size), axis=None)[rank]
    noise = STILL + 2 * _middle(speeds[::2, ::2])
    in_view = abs(_grid(SIDE) + camera - (SIDE - 1) / 2) < SIDE / 2 - 2
    sure = (change > tolerance) & (speeds > 2 * noise) & in_view[..., 0] & in_view[..., 1]
    area = np.count_nonzero(cv2.erode(sure.view(np.uint8), np.ones((2, 2), np.uint8)))
    scale = max(float(fast), _middle(speeds[sure]) if area else 2 * noise)
    activity = min(max(area / LEAST_AREA - 1, 0), 1)
    return _Movement(np.minimum(speeds / scale, 1), activity, camera_speed)


def _compare(
    finder: Any, first: Frames, second: Frames
) -> tuple[Floats | float, NDArray[np.bool_] | bool, list[_Movement]] | None:
    """The flow, where it holds, and the movement, each both ways; None across a cut."""
    if cv2.blur(cv2.absdiff(first, second), (3, 3)).max() <= GREY_NOISE:
        return 0.0, True, [_Movement(0.0, 0.0, 0.0)] * 2
    flows, holds, share = _match(finder, first, second)
    if share < SAME_SHOT:
        return None
    return flows, holds, [_movement(first, second, flows[0]), _movement(second, first, flows[1])]


def _agreed(sides: list[_Movement]) -> Floats | float:
    """Background that an object covers or uncovers seems to move on one side only."""
    return reduce(np.minimum, [side.shares for side in sides])


def measure_motion(frames: Sequence[Frames], follows: NDArray[np.bool_]) -> Motion:
    """`follows[i]` says that frame i comes straight after frame i - 1. Cuts are found here."""
    count, finder = len(frames), _flow_finder()
    greys = [_small_grey(frame) for frame in frames]
    motion = Motion(
        np.zeros((count, 2, SIDE, SIDE, 2), np.float32),
        np.zeros((count, 2, SIDE, SIDE), np.float32),
        np.zeros((count, SIDE, SIDE), np.float32),
        np.zeros(count, np.float32),
        np.zeros(count, np.bool_),
        np.zeros(count, np.intp),
    )
    near: list[list[_Movement]] = [[] for _ in greys]
    is_cut = np.ones(count, np.bool_)
    for after in np.flatnonzero(follows):
        if found := _compare(finder, greys[after - 1], greys[after]):
            ways, is_cut[after] = ([after - 1, after], [1, 0]), False
            motion.flows[ways], motion.trust[ways], (forwards, backwards) = found
            near[after - 1].append(forwards)
            near[after].append(backwards)
    shots = np.cumsum(is_cut, out=motion.shots)
    is_quick = [any(side.activity == 1 for side in sides) for sides in near]

    @lru_cache(maxsize=2 * FAR)
    def far_from(first: int) -> list[_Movement]:
        if first < 0 or first + FAR >= count or shots[first] != shots[first + FAR]:
            return []
        if any(is_quick[first : first + FAR + 1]):  # the place that it has left would seem to move
            return []
        found = _compare(finder, greys[first], greys[first + FAR])
        return found[2] if found else []

    for frame, sides in enumerate(near):
        active = [side for side in sides if side.activity == 1]
        if not active:
            # What is too slow to show between neighbours may show over several frames.
            active = far_from(frame)[:1] + far_from(frame - FAR)[1:] or sides
        if active:
            motion.activity[frame] = min(side.activity for side in active)
            motion.moving[frame] = _agreed(active) * motion.activity[frame]
            motion.fixed_camera[frame] = all(side.camera_speed < STILL for side in sides + active)
    return motion
