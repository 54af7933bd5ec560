"""The saliency literature's measures, with PySODMetrics' conventions.

Every measure depends on a map only through how many pixels have each grey level, on and off the
object, in each quadrant around the object's centroid. So pixels are visited once, to count them,
and all the rest is arithmetic on those counts, for many images at a time.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Measures = dict[str, Floats]

LABELS = {
    "max_f": "max-F",
    "mean_f": "mean-F",
    "adaptive_f": "adapt-F",
    "s_measure": "S",
    "max_e": "max-E",
    "mean_e": "mean-E",
    "adaptive_e": "adapt-E",
    "mae": "MAE",
    "iou": "IoU",
    "pixel_accuracy": "accuracy",
}
BETA_SQUARED = 0.3
_EPS = np.spacing(1)
_LEVELS = np.arange(256, dtype=np.float64)


def count_levels(saliency: NDArray[np.uint8], truth: NDArray[np.bool_]) -> Floats:
    """Pixel counts by (quadrant, off or on the object, grey level): shape (4, 2, 256)."""
    labels = truth.view(np.uint8)
    row, column = _past_centroid(labels, 1), _past_centroid(labels, 0)
    counts = np.zeros((2, 2, 2, 256))
    for i, rows in enumerate((slice(row), slice(row, None))):
        for j, columns in enumerate((slice(column), slice(column, None))):
            planes = [labels[rows, columns], saliency[rows, columns]]
            if planes[0].size:
                counts[i, j] = cv2.calcHist(planes, [0, 1], None, [2, 256], [0, 2, 0, 256])
    return counts.reshape(4, 2, 256)


def _past_centroid(labels: NDArray[np.uint8], summed_axis: int) -> int:
    mass = cv2.reduce(labels, summed_axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
    return round(int(mass @ np.arange(len(mass))) / max(int(mass.sum()), 1)) + 1


def count_overlap(mask: NDArray[np.bool_], truth: NDArray[np.bool_]) -> tuple[int, int]:
    """A mask's pixels (off, on) the object."""
    on = int(np.count_nonzero(mask & truth))
    return int(np.count_nonzero(mask)) - on, on


def measure(counts: Floats, overlaps: Floats | None = None) -> Measures:
    """Each image's measures, from `count_levels` (n, 4, 2, 256) and `count_overlap` (n, 2).

    Curves are (n, 256), from the highest threshold down. Without `overlaps`, an image's mask is
    its map above half height.
    """
    whole = counts.sum(axis=1)
    used = whole.any(axis=1)
    low, high = used.argmax(axis=1), 255 - used[:, ::-1].argmax(axis=1)
    # Maps are stretched to the full range. These operations, in this order, round as the field's.
    is_flat = (low == high)[:, None]
    offset = np.where(is_flat, 0, low[:, None] / 255)
    span = np.where(is_flat, 1, high[:, None] / 255 - offset)
    values = np.clip((_LEVELS / 255 - offset) / span, 0, 1)

    areas = whole.sum(axis=2, keepdims=True)
    size = areas.sum(axis=(1, 2))
    mean = (whole.sum(axis=1) * values).sum(axis=1) / size

    def selected(levels: NDArray[np.bool_]) -> Floats:
        return np.asarray((whole * levels[:, None]).sum(axis=2, keepdims=True))

    swept = _sweep(whole, (values * 255).astype(np.intp))
    adaptive = selected(values >= np.minimum(2 * mean, 1)[:, None])
    off, on = (selected(values > 0.5)[..., 0] if overlaps is None else overlaps).T
    union = off + areas[:, 1, 0]
    precision, recall, f_curve = _f_measure(swept, areas)
    return {
        "precision": precision,
        "recall": recall,
        "f_curve": f_curve,
        "e_curve": _e_measure(swept, areas),
        "adaptive_f": _f_measure(adaptive, areas)[2][:, 0],
        "adaptive_e": _e_measure(adaptive, areas)[:, 0],
        "s_measure": _s_measure(counts, values, mean),
        "mae": (whole[:, 0] * values + whole[:, 1] * (1 - values)).sum(axis=1) / size,
        "iou": np.where(union > 0, on / np.maximum(union, 1), 1),
        "pixel_accuracy": 1 - (union - on) / size,
    }


def summarise(means: Measures) -> dict[str, float]:
    """The figures of a set, from the means of its images' measures."""
    return {
        "max_f": float(means["f_curve"].max()),
        "mean_f": float(means["f_curve"].mean()),
        "adaptive_f": float(means["adaptive_f"]),
        "s_measure": float(means["s_measure"]),
        "max_e": float(means["e_curve"].max()),
        "mean_e": float(means["e_curve"].mean()),
        **{name: float(means[name]) for name in ("adaptive_e", "mae", "iou", "pixel_accuracy")},
    }


def _sweep(whole: Floats, stretched: NDArray[np.intp]) -> Floats:
    """Pixels (off, on) the object at or above each threshold, from 255 down."""
    starts = np.arange(0, whole.size, 256).reshape(-1, 2, 1)
    bins = (starts + 255 - stretched[:, None]).ravel()
    merged = np.bincount(bins, whole.ravel(), whole.size).reshape(whole.shape)
    return np.asarray(merged.cumsum(axis=2), np.float64)


def _f_measure(selected: Floats, areas: Floats) -> tuple[Floats, Floats, Floats]:
    precision = selected[:, 1] / np.maximum(selected.sum(axis=1), 1)
    recall = selected[:, 1] / np.maximum(areas[:, 1], 1)
    blend = np.maximum(BETA_SQUARED * precision + recall, _EPS)
    return precision, recall, (1 + BETA_SQUARED) * precision * recall / blend


def _e_measure(selected: Floats, areas: Floats) -> Floats:
    """Enhanced alignment (Fan et al., 2018), summed over the four kinds of pixel."""
    size, chosen = areas.sum(axis=1), selected.sum(axis=1)
    total = np.zeros_like(chosen)
    for guess, pixels in enumerate((areas - selected, selected)):
        for truth in (0, 1):
            a, b = guess - chosen / size, truth - areas[:, 1] / size
            total += pixels[:, truth] * (2 * a * b / (a * a + b * b + _EPS) + 1) ** 2 / 4
    total = np.where(areas[:, 1] == 0, size - chosen, np.where(areas[:, 0] == 0, chosen, total))
    return np.asarray(total / np.where(size > 1, size - 1, 1))


def _moments(counts: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Number, mean and sample variance of `values` weighted by `counts`, over the last axis."""
    number = counts.sum(axis=-1)
    # Shares first, so that a flat region has a variance of exactly 0.
    mean = (counts / np.maximum(number, 1)[..., None] * values).sum(axis=-1)
    squares = (counts * (values - mean[..., None]) ** 2).sum(axis=-1)
    return number, mean, squares / np.maximum(number - 1, 1)


def _s_measure(counts: Floats, values: Floats, mean: Floats) -> Floats:
    """Structure measure (Fan et al., 2017): half object similarity, half region similarity."""
    areas, level, variance = _moments(counts.sum(axis=1), np.stack([1 - values, values], axis=1))
    size = areas.sum(axis=1)
    objects = (areas * 2 * level / (level**2 + 1 + np.sqrt(variance) + _EPS)).sum(axis=1) / size

    number, x, x_variance = _moments(counts.sum(axis=2), values[:, None])
    on, x_on, _ = _moments(counts[:, :, 1], values[:, None])
    y, freedom = on / np.maximum(number, 1), np.maximum(number - 1, 1)
    agreement = 4 * x * y * on * (x_on - x) / freedom
    spread = (x**2 + y**2) * (x_variance + on * (1 - y) / freedom)
    similarity = np.where(spread == 0, 1, agreement / (spread + _EPS))
    regions = (number * similarity).sum(axis=1) / size

    both = np.maximum((objects + regions) / 2, 0)
    return np.where(areas[:, 1] == 0, 1 - mean, np.where(areas[:, 0] == 0, mean, both))
