import numpy as np
import pytest

import cosal_dask as cd
from cosal_dask.analysis.references import CHUNK
from cosal_dask.kernels import load_backend
from cosal_dask.saliency.batch import LearnedSaliency
from cosal_dask.saliency.video.foreground import Clip, follow_object
from cosal_dask.saliency.video.motion import all_resized, measure_motion
from tests.video.clips import backdrop, film, mean_iou


def masks_of(frames, method="fused"):
    return np.array(cd.detect(list(frames), method, video=True, device="cpu").masks)


def motion_of(frames):
    return measure_motion(list(frames), np.arange(len(frames)) > 0)


@pytest.mark.parametrize(("pan", "speed"), [(0, 1.5), (1, 1.5), (2, 0), (0, 0.3)])
def test_what_moves_against_the_camera_is_the_object(pan, speed):
    frames, truth = film(20, pan=pan, speed=speed)
    frames[:, 10:45, 50:85] = frames[:, 10:45, 50:85] if pan else (255, 0, 255)
    assert mean_iou(masks_of(frames), truth) > 0.9


def test_motion_finds_an_object_that_colour_does_not():
    frames, truth = film(20, scene="astronaut", cloth="rocket")
    as_photos = mean_iou(cd.detect(list(frames), "fused", device="cpu").masks, truth)
    assert mean_iou(masks_of(frames), truth) > max(as_photos + 0.3, 0.75)


def test_masks_are_steadier_than_those_of_single_frames():
    noise = np.random.default_rng(0).normal(0, 4, (16, 128, 128, 3))
    frames = (backdrop("astronaut")[::2, ::2] + noise).clip(0, 255).astype(np.uint8)
    as_photos, as_video = (
        np.array(cd.detect(list(frames), "fused", device="cpu").masks),
        masks_of(frames),
    )
    assert as_video.any(axis=(1, 2)).all()
    assert (as_video[1:] != as_video[:-1]).sum() < 0.5 * (as_photos[1:] != as_photos[:-1]).sum()


@pytest.mark.parametrize("pan", [0, 1])
@pytest.mark.parametrize("shown", [slice(8, 16), slice(5), slice(8, None)])
def test_frames_without_the_object_have_empty_masks(pan, shown):
    frames, truth = film(24, pan=pan, shown=shown)
    result = cd.detect(list(frames), "fused", video=True, device="cpu")
    holds = truth.any(axis=(1, 2)).tolist()
    assert [mask.any() for mask in result.masks] == holds == (result.presence >= 0.5).tolist()
    assert mean_iou(result.masks[shown], truth[shown]) > 0.9


def test_black_frames_and_another_films_frames_are_empty():
    frames, truth = film(20)
    other = film(4, scene="rocket", cloth="immunohistochemistry")[0]
    masks = masks_of([*np.zeros_like(other), *frames, *other])
    assert not masks[:4].any()
    assert not masks[-4:].any()
    assert mean_iou(masks[4:-4], truth) > 0.9


def test_an_object_that_stops_keeps_its_mask():
    frames, truth = film(20, pan=0)
    order = np.r_[:10, [10] * 10, 11:20]
    flicker = np.random.default_rng(0).integers(0, 2, frames[order].shape, np.uint8)
    assert mean_iou(masks_of(frames[order] | flicker), truth[order]) > 0.9


def test_a_long_video_knows_its_object_in_a_chunk_that_lacks_it():
    frames, truth = film(CHUNK + 12, shown=slice(CHUNK - 100))
    masks = masks_of(frames)
    assert mean_iou(masks[: CHUNK - 100], truth[: CHUNK - 100]) > 0.9
    assert not masks[CHUNK - 100 :].any()


@pytest.mark.parametrize("count", [1, 2, 9])
def test_flat_frames_give_valid_results(count):
    frames = [np.full((9, 9, 3), level, np.uint8) for level in range(0, 20 * count, 20)]
    result = cd.detect(frames, "fused", video=True, device="cpu")
    assert np.isfinite(result.presence).all()
    assert not np.any(result.masks)


def test_a_fast_pan_is_measured_and_a_cut_is_found():
    scene = backdrop("astronaut")
    frames = [scene[60:188, left : left + 128] for left in (0, 24, 48)]
    motion = motion_of([*frames, backdrop("coffee")[:128, :128]])
    assert np.diff(motion.shots).tolist() == [0, 0, 1]
    assert np.median(motion.flows[1, 1], axis=(0, 1)) == pytest.approx([-12, 0], abs=0.2)


def test_the_place_that_an_object_has_left_does_not_move():
    assert not motion_of(film(20, pan=0, shown=slice(9))[0]).activity[11:].any()


def test_tokens_turn_a_learned_method_from_a_still_object_to_the_moving_one():
    frames, truth = film(16, pan=0, shown=slice(12))
    still = np.zeros_like(truth)
    still[:, 8:48, 8:120] = True
    random = np.random.default_rng(0)
    covers = [all_resized(kind.astype(np.float32), 16) for kind in (truth, still, ~truth & ~still)]
    tokens = np.stack(covers, -1).reshape(16, -1, 3) @ random.normal(size=(3, 24))
    found = LearnedSaliency(
        still.astype(np.float32),
        np.ones(16, np.float32),
        looks=(tokens + random.normal(0, 0.2, tokens.shape)).astype(np.float32),
        objectness=(covers[0] + covers[1]).reshape(16, -1) * 12 - 6,
        redraw=lambda rows, match: np.float32(
            (truth | still)[rows] & (all_resized(match.reshape(-1, 16, 16), 128) > 0.3)
        ),
    )
    clip = Clip.whole(np.arange(16))
    follow_object(load_backend("cpu"), frames, clip, clip.motion(frames), found, frames.copy(), 0)
    assert mean_iou(found.maps[:12] > 0.5, truth[:12]) > 0.85
    assert (found.presence >= 0.5).tolist() == [True] * 12 + [False] * 4


def test_semantic_follows_the_moving_object():
    frames, truth = film(7, speed=3, shown=slice(5))
    masks = masks_of(frames, method="semantic")
    assert mean_iou(masks[:5], truth[:5]) > 0.7
    assert not masks[5:].any()
