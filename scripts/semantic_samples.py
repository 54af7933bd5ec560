"""Training pictures for the semantic method: salient-object photos, varied and recombined."""

from pathlib import Path

import cv2
import numpy as np

SIDE = 224
MOST_VARIED = 1200  # of one set's photos


def read_photos(folder):
    """Each photo of `folder`/images with its mask as a fourth channel."""
    photos = []
    for path in sorted(Path(folder).glob("images/*/*")):
        mask = Path(folder, "masks", path.parent.name, f"{path.stem}.png")
        rgb = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        photos.append(np.dstack([rgb, cv2.imread(str(mask), cv2.IMREAD_GRAYSCALE)]))
    return photos


def shrink(picture, width=SIDE, height=SIDE):
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)


def crop(photo, rng, smallest, largest):
    height, width = (np.array(photo.shape[:2]) * rng.uniform(smallest, largest, 2)).astype(int)
    top, left = rng.integers(photo.shape[0] - height + 1), rng.integers(photo.shape[1] - width + 1)
    return photo[top : top + height, left : left + width]


def reframe(photo, rng):
    """The mirrored photo, seen from closer or, with its margins reflected, from further away."""
    photo = photo[:, ::-1]
    if rng.random() < 0.6:
        return shrink(crop(photo, rng, 0.6, 1))
    margins = (rng.uniform(0, 0.45, (2, 2)) * np.array(photo.shape[:2])[:, None]).astype(int)
    return shrink(np.pad(photo, [*margins, (0, 0)], mode="reflect"))


def scenery(photos, rng):
    """A part of some photo that shows none of its object."""
    while True:
        part = crop(photos[rng.integers(len(photos))], rng, 0.3, 0.7)
        if not part[..., 3].any():
            return cv2.resize(part, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def cut_out(photo):
    """The photo's object, or None if the frame cuts much of it off or it is tiny."""
    mask = photo[..., 3]
    left, top, width, height = cv2.boundingRect(mask)
    frame = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    if np.count_nonzero(frame) > 0.06 * len(frame) or max(width, height) < 60:
        return None
    return photo[top : top + height, left : left + width]


def paste(scene, cutout, extent, rng):
    """Draw `cutout` at a random place, with a longer side of about `extent` pixels."""
    size = np.array(cutout.shape[:2]) * extent / max(cutout.shape[:2]) * rng.uniform(0.7, 1.1, 2)
    height, width = np.clip(size, 4, SIDE).astype(int)
    cutout = cutout[:, :: rng.choice([-1, 1])].astype(np.float32)
    alpha = cutout[..., 3:] / 255
    layer = shrink(cutout * alpha, width, height)
    top, left = rng.integers(SIDE - height + 1), rng.integers(SIDE - width + 1)
    window = scene[top : top + height, left : left + width]
    window[:] = np.clip(window * (1 - layer[..., 3:] / 255) + layer + 0.5, 0, 255)


def composite(photos, cutouts, rng):
    """Small objects, often several, which photos of salient objects seldom show."""
    scene = scenery(photos, rng)
    cutout = cutouts[rng.integers(len(cutouts))]
    copies = rng.choice([1, 1, 1, 2, 3, 5])
    extent = np.exp(rng.uniform(np.log(28), np.log(190 / copies**0.5)))
    for _ in range(copies):
        paste(scene, cutout, extent * rng.uniform(0.7, 1.1), rng)
    return scene


def make_samples(photos, seed=0):
    """(n, SIDE, SIDE, 4) uint8: the photos, some of them reframed, and as many composites."""
    rng = np.random.default_rng(seed)
    varied = photos[:: -(-len(photos) // MOST_VARIED)]
    cutouts = [cutout for cutout in map(cut_out, photos) if cutout is not None]
    return np.stack(
        [shrink(photo) for photo in photos]
        + [reframe(photo, rng) for photo in varied]
        + [composite(photos, cutouts, rng) for _ in varied]
    )
