"""Generated groups whose object is known, for checks that need no data."""

import numpy as np
from numpy.typing import NDArray


def disc_scenes(
    count: int, side: int = 128, seed: int = 0, colour: tuple[int, int, int] = (215, 40, 35)
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Images of a disc of `colour` on varied green and blue grounds, and the disc's masks."""
    random = np.random.default_rng(seed)
    y, x = (np.indices((side, side)) + 0.5) / side
    images, masks = np.empty((count, side, side, 3), np.uint8), np.empty((count, side, side), bool)
    for image, mask in zip(images, masks, strict=True):
        centre_y, centre_x, radius = random.uniform((0.35, 0.35, 0.14), (0.65, 0.65, 0.22))
        mask[:] = np.hypot(y - centre_y, x - centre_x) < radius
        top, bottom = random.uniform((20, 90, 60), (90, 190, 200), (2, 3))
        ground = (
            top + (bottom - top) * y[..., None] + 10 * np.sin(random.uniform(5, 40) * x)[..., None]
        )
        scene = np.where(mask[..., None], colour, ground) + random.normal(0, 4, image.shape)
        image[:] = scene.clip(0, 255)
    return images, masks
