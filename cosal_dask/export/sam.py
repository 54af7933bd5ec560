"""Sharper masks from SAM 2.1 (Ravi et al., 2024), which is asked about each piece of ours."""

import threading
from functools import cache
from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.io.images.scaling import Pixels, shrink
from cosal_dask.saliency.semantic import hub
from cosal_dask.saliency.semantic.model import IMAGENET

SIDE, MASK_SIDE = 1024, 256  # of what the model takes, and gives
MOST_PIECES = 8
LEAST_PIECE = 40  # pixels of those masks
POINTS = 3
SAME_OBJECT = 0.6  # the overlap with our piece, under which SAM has answered about another
_UNSURE = 12  # a logit

_turn = threading.Lock()  # it takes all cores, or the GPU


def check_installed() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise CosalError("--refine sam needs more packages: pip install 'cosal-dask[semantic]'")
    hub.fetch(hub.SAM, "or export without --refine")


@cache
def _model() -> Any:
    import torch
    from transformers import Sam2Model, logging

    logging.set_verbosity_error()  # the checkpoint has parts for video, which it would list
    logging.disable_progress_bar()
    model: Any = Sam2Model.from_pretrained(hub.fetch(hub.SAM, "or export without --refine"))
    return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def refined_logits(mask: Pixels, image: Pixels) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """SAM's logits for the pieces of a stored mask that it agrees about, and the other pieces."""
    small = cv2.resize(255 * mask, (MASK_SIDE, MASK_SIDE)) > 127
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(small.view(np.uint8))
    order = sorted(range(1, count), key=lambda piece: -boxes[piece, 4])[:MOST_PIECES]
    pieces = [piece for piece in order if boxes[piece, 4] >= LEAST_PIECE]
    logits, kept = np.full(small.shape, -_UNSURE, np.float32), small.copy()
    if not pieces:
        return logits, kept
    corners = [[x, y, x + width, y + height] for x, y, width, height, _ in boxes[pieces].tolist()]
    points = [_inner_points(labels == piece) for piece in pieces]
    for piece, answers in zip(pieces, _ask(image, corners, points), strict=True):
        own, found = labels == piece, answers > 0
        overlaps = (found & own).sum((1, 2)) / (found | own).sum((1, 2))
        if overlaps.max() >= SAME_OBJECT:
            logits, kept = np.maximum(logits, answers[overlaps.argmax()]), kept & ~own
    return logits, kept


def _inner_points(piece: NDArray[np.bool_]) -> list[list[float]]:
    """Deep inside it, and apart."""
    free, points = np.pad(piece, 1).astype(np.uint8), list[list[float]]()
    for _ in range(POINTS):
        _, depth, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(free, cv2.DIST_L2, 3))
        points.append([x - 0.5, y - 0.5] if depth else points[0])
        cv2.circle(free, (x, y), int(depth), (0,), -1)
    return points


def _ask(image: Pixels, boxes: Any, points: Any) -> NDArray[np.float32]:
    """Three answers for each prompt: (prompts, 3, MASK_SIDE, MASK_SIDE)."""
    import torch

    pixels = (shrink(image, SIDE) / 255 - IMAGENET["image_mean"]) / IMAGENET["image_std"]
    with _turn, torch.inference_mode():
        model = _model()

        def tensor(values: Any, scale: int = 1) -> Any:
            return scale * torch.tensor(np.float32(values), device=model.device)[None]

        answer = model(
            pixel_values=tensor(pixels.transpose(2, 0, 1)),
            input_boxes=tensor(boxes, SIDE // MASK_SIDE),
            input_points=tensor(points, SIDE // MASK_SIDE),
            input_labels=tensor(np.ones((len(points), POINTS))).long(),
        )
        return np.asarray(answer.pred_masks[0].float().cpu())
