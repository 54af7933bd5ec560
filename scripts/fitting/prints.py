"""Books, discs and boxes, which salient-object sets lack: they mark what is printed on them."""

import string

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from fitting.photos import SIDE, crop, log_uniform, scaled, scenery

PAGE = 256
CANVAS = 2 * SIDE  # drawn large, for smooth edges
_SQUARE = np.float32([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def colour(rng):
    vivid = rng.uniform(0, 255, 3)
    return vivid + (rng.choice([20, 240, 240]) - vivid) * rng.choice([0, 0.5, 0.9])


def page(photos, rng):
    """A face of a product: blocks of colour, pictures, cut-out figures and words."""
    if rng.random() < 0.45:  # only a picture, whose own subject is the hardest to pass over
        return scaled(photos[rng.integers(len(photos))][..., :3], PAGE, PAGE)
    face = np.full((PAGE, PAGE, 3), colour(rng), np.uint8)
    if rng.random() < 0.4:
        margin = rng.choice([0, 0, rng.integers(4, 30)])
        inner = face[margin : PAGE - margin, margin : PAGE - margin]
        inner[:] = scaled(photos[rng.integers(len(photos))][..., :3], *inner.shape[:2])
    for _ in range(rng.integers(4)):
        window, kind = crop(face, rng, 0.15, 0.9), rng.integers(3)
        photo = scaled(photos[rng.integers(len(photos))], *window.shape[1::-1])
        cover = photo[..., 3:] / 255 if kind == 0 else 1
        window[:] = window * (1 - cover) + (colour(rng) if kind == 1 else photo[..., :3]) * cover
    ink = colour(rng).tolist()
    for _ in range(rng.integers(7)):
        words = "".join(rng.choice(list(string.ascii_letters + " " * 6), rng.integers(3, 16)))
        corner = int(rng.integers(PAGE // 2)), int(rng.integers(20, PAGE))
        font, size, weight = int(rng.integers(8)), log_uniform(rng, 0.4, 2), int(rng.integers(1, 4))
        cv2.putText(face, words, corner, font, size, ink, weight, cv2.LINE_AA)
    return face


def product(photos, rng):
    """Its faces for each axis, and its half lengths. A disc is transparent in its corners."""
    is_disc, is_box = rng.random() < 0.07, rng.random() < 0.28
    alpha = np.full((PAGE, PAGE), 0 if is_disc else 255, np.uint8)
    cv2.circle(alpha, (PAGE // 2, PAGE // 2), PAGE // 2, 255, -1)
    faces = [np.dstack([page(photos, rng), alpha]) for _ in range(3)]
    depth = rng.uniform(0.2, 0.7) if is_box else max(rng.uniform(-0.08, 0.08), 0)
    return faces, np.array(
        [1, 1, 0] if is_disc else [*rng.permutation([rng.uniform(0.5, 1), 1]), depth]
    )


def surface(photos, rng):
    """A place in a photo, or else carpet, wood or a plain table."""
    if rng.random() < 0.55:
        return scenery(photos, rng)[..., :3].astype(np.float32)
    tone = colour(rng) * 0.4 + rng.uniform(20, 140)
    grain = sum(
        cv2.resize(rng.normal(size=rng.integers(2, cells, 2)), (SIDE, SIDE)) * rng.uniform(0, 0.14)
        for cells in (6, 60, 220, 220)
    )
    return (tone * (1 + grain[..., None])).astype(np.float32)


def view(faces, lengths, rng):
    """The product from some side, as premultiplied RGBA floats."""
    spin = rng.uniform(0, 360) if rng.random() < 0.3 else rng.normal(0, 14)
    turn = Rotation.from_euler("xyz", [*rng.normal(0, 22, 2).clip(-55, 55), spin], degrees=True)
    eye, focus = np.array([0, 0, -rng.uniform(3, 7)]), CANVAS * rng.uniform(0.2, 0.5)
    centre, layer = CANVAS * rng.normal(0.5, 0.06, 2), np.zeros((CANVAS, CANVAS, 4), np.float32)
    for axis, face in enumerate(faces):
        for side in (-1, 1):
            corners = turn.apply(np.insert(_SQUARE, axis, side, axis=1) * lengths) - eye
            facing = -turn.apply(side * np.eye(3)[axis]) @ corners.mean(0)
            if facing > 0.05 and np.delete(lengths, axis).all():
                seen = np.float32(centre - focus * eye[2] * corners[:, :2] / corners[:, 2:])
                warp = cv2.getPerspectiveTransform((_SQUARE + 1) * (PAGE - 1) / 2, seen)
                shaded = (
                    face
                    * (face[..., 3:] / 255)
                    * [*3 * [rng.uniform(0.6, 1) ** (1 if axis < 2 else 0.5)], 1]
                )
                layer += cv2.warpPerspective(np.float32(shaded), warp, (CANVAS, CANVAS))
    return scaled(layer.clip(0, 255))


def printed_scene(made, photos, rng):
    """(SIDE, SIDE, 4) uint8: a `product` on a surface, with a shadow and under uneven light."""
    layer = view(*made, rng)
    cover = layer[..., 3:] / 255
    shadow = np.roll(cv2.GaussianBlur(cover, (0, 0), 3), rng.integers(-4, 5, 2), (0, 1))
    ground = surface(photos, rng) * (1 - max(rng.uniform(-0.4, 0.6), 0) * shadow[..., None])
    light = cv2.resize(rng.uniform(0.7, 1.1, (2, 2)), (SIDE, SIDE))[..., None]
    haze = max(rng.uniform(-0.15, 0.2), 0)
    rgb = (ground * (1 - cover) + layer[..., :3]) * light * (1 - haze) + 128 * haze
    return np.dstack([rgb + rng.normal(0, 2, rgb.shape), layer[..., 3]]).clip(0, 255).astype("u1")
