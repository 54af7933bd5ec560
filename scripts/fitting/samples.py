"""Training pictures: the photos themselves, and composites with distractors and small objects.

A picture has five channels: RGB, how much of each pixel is an object, and which of the picture's
objects that is. One picture can therefore serve in several groups, with another answer in each.
"""

import numpy as np

from fitting.photos import SIDE, cut_out, log_uniform, reframed, scaled, scenery
from fitting.prints import printed_scene, product

SLOTS = 9  # objects in one picture
NO_OBJECT = -1
# How many of each kind of picture are made for each photo.
MOSAICS, COLLAGES, PRINTS = 0.3, 0.6, 0.3
VIEWS = 4  # of each printed product


def in_slot(picture, slot=0):
    return np.dstack([picture, np.full(picture.shape[:2], slot, np.uint8)])


def mosaic(photos, rng):
    """Smaller objects in their own surroundings, with no pasted edge to give them away."""

    def spans(count):
        cuts = SIDE * (np.arange(count + 1) + np.pad(rng.uniform(-0.3, 0.3, count - 1), 1)) / count
        return [slice(*pair) for pair in zip(cuts.astype(int), cuts[1:].astype(int), strict=False)]

    picture, sources, count = np.empty((SIDE, SIDE, 5), np.uint8), [], rng.choice([2, 2, 3])
    for rows in spans(count):
        for columns in spans(rng.integers(count - 1, count + 1)):
            tile, source = picture[rows, columns], rng.integers(len(photos))
            part = scaled(reframed(photos[source], rng, 0.85), *tile.shape[1::-1])
            tile[:] = in_slot(part, len(sources))
            sources.append(source)
    return picture, sources


def paste(picture, cutout, slot, extent, rng):
    """Draw `cutout`, about `extent` pixels long, before or behind the objects that are there."""
    size = np.array(cutout.shape[:2]) * extent / max(cutout.shape[:2]) * rng.uniform(0.75, 1.2, 2)
    height, width = np.clip(size, 4, SIDE).astype(int)
    cutout = cutout[:, :: rng.choice([-1, 1])].astype(np.float32)
    cutout[..., :3] *= cutout[..., 3:] / 255
    layer = scaled(cutout, width, height)
    top, left = rng.integers(SIDE - height + 1), rng.integers(SIDE - width + 1)
    window = picture[top : top + height, left : left + width]
    if extent > 50 and rng.random() < 0.6:
        layer *= 1 - window[..., 3:4] / 255
    cover = layer[..., 3:] / 255
    # It takes on some of the scene's light, or contrast alone would find it.
    light = (window[..., :3].mean((0, 1)) + 30) / (
        layer[..., :3].sum((0, 1)) / (cover.sum() + 1) + 30
    )
    layer[..., :3] *= light ** rng.uniform(0, 0.5)
    window[..., 4][cover[..., 0] > window[..., 3] / 510] = slot
    window[..., :4] = np.clip(window[..., :4] * (1 - cover) + layer + 0.5, 0, 255)


def collage(photos, everyday, cutouts, rng):
    """Objects of a few kinds, often small, in a photo whose own object then distracts."""
    source = rng.integers(everyday if rng.random() < 0.55 else len(photos))
    picture, sources = in_slot(scaled(reframed(photos[source], rng))), [source]
    if rng.random() < 0.15:
        picture, sources = in_slot(scenery(photos, rng)), [NO_OBJECT]
    for source in rng.choice(list(cutouts), rng.integers(1, 5)):
        copies = rng.choice([1, 1, 1, 1, 2, 3])
        extent = log_uniform(rng, 34, 160 / copies**0.5)
        for _ in range(copies):
            paste(picture, cutouts[source], len(sources), extent * rng.uniform(0.7, 1.1), rng)
        sources.append(source)
    return picture, sources


def counts(photos):
    """Of mosaics, collages and printed products."""
    return [int(share * photos) for share in (MOSAICS, COLLAGES, PRINTS / VIEWS)]


def make_samples(photos, everyday, seed=0):
    """Pictures, each with the photo that each of its objects is from. The photos come first.

    The first `everyday` photos show everyday scenes. Products are numbered after the photos.
    """
    rng = np.random.default_rng(seed)
    mosaics, collages, products = counts(len(photos))
    cutouts = {n: cutout for n, cutout in enumerate(map(cut_out, photos)) if cutout is not None}
    for number, photo in enumerate(photos):
        yield in_slot(scaled(photo)), [number]
    for _ in range(mosaics):
        yield mosaic(photos, rng)
    for _ in range(collages):
        yield collage(photos, everyday, cutouts, rng)
    for number in range(products):
        made = product(photos, rng)
        for _ in range(VIEWS):
            yield in_slot(printed_scene(made, photos, rng)), [len(photos) + number]
