"""Small pictures of results, for reports and notebooks."""

import base64
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.io.images.scaling import Pixels, Size, scale_map, scale_mask

PANEL_HEIGHT = 120
NOTEBOOK_IMAGES = 24

_GAP = 2
_BACKDROP = 236


def panel_size(size: Sequence[int], height: int = PANEL_HEIGHT) -> Size:
    """A panorama is squeezed, and a very tall image stretched, to keep a page in order."""
    return height, round(height * min(max(size[1] / size[0], 0.5), 2))


def fit(pixels: Pixels, size: Size) -> Pixels:
    return np.asarray(cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA))


def coloured(values: NDArray[Any], colours: int = cv2.COLORMAP_INFERNO) -> Pixels:
    """Values in [0, 1] as RGB."""
    bgr = cv2.applyColorMap(cv2.convertScaleAbs(values, alpha=255), colours)
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))


def cut_out(photo: Pixels, mask: NDArray[np.bool_]) -> Pixels:
    return np.asarray(cv2.copyTo(photo, mask.view(np.uint8), np.full_like(photo, _BACKDROP)))


def strip(photo: Pixels | None, saliency: Pixels, mask: Pixels, size: Size) -> Pixels:
    """An image, its map and its masked object, side by side. Each panel has `size`."""
    heat, inside = coloured(scale_map(saliency, size)), scale_mask(mask, size)
    gap = np.full((size[0], _GAP, 3), 255, np.uint8)
    if photo is None:
        return np.hstack([heat, gap, cut_out(np.zeros_like(heat), inside)])
    photo = fit(photo, size)
    return np.hstack([photo, gap, heat, gap, cut_out(photo, inside)])


def jpeg_url(pixels: Pixels, max_bytes: int) -> str:
    """A data URL, at the best of a few qualities that fits."""
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    for quality in (85, 70, 50, 25, 10, 2):
        data = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        if len(data) <= max_bytes:
            break
    return _data_url("jpeg", data)


def heat_map_url(distances: NDArray[np.float32]) -> str:
    """One pixel for each pair: yellow for the same, dark blue for the farthest."""
    nearness = 1 - distances / max(float(distances.max()), 1e-9)
    bgr = cv2.cvtColor(coloured(nearness, cv2.COLORMAP_VIRIDIS), cv2.COLOR_RGB2BGR)
    return _data_url("png", cv2.imencode(".png", bgr)[1])


def _data_url(format: str, data: NDArray[Any]) -> str:
    return f"data:image/{format};base64,{base64.b64encode(data.tobytes()).decode()}"


def result_html(images: Pixels, sizes: Sequence[Size], arrays: dict[str, NDArray[Any]]) -> str:
    """What `detect` found, from its images and arrays at the working size."""
    figures = []
    for index, photo in enumerate(images[:NOTEBOOK_IMAGES]):
        panels = strip(
            photo, arrays["maps"][index], arrays["masks"][index], panel_size(sizes[index])
        )
        figures.append(
            f'<figure style="margin:0"><img src="{jpeg_url(panels, 30_000)}" '
            f'alt="Image {index}, its map and its mask"><figcaption style="font-size:12px">'
            f"{index}: presence {arrays['presence'][index]:.2f}</figcaption></figure>"
        )
    shown = "" if len(figures) == len(images) else f"The first {len(figures)} of "
    return (
        f"<p>{shown}{len(images)} images, each beside its map and its mask</p>"
        f'<div style="display:flex;flex-wrap:wrap;gap:8px 16px">{"".join(figures)}</div>'
    )
