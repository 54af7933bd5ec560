"""A small collection, composed from the photos that scikit-image and scikit-learn ship."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.io import outputs
from cosal_dask.io.images.scaling import Pixels
from cosal_dask.io.loading import read_image

IMAGES_PER_GROUP = 6
HEIGHT, WIDTH = 360, 480


def _photo(package: str, name: str) -> Pixels:
    """Read from the package's files: its own loaders are slow to import, and some download."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise CosalError(f"the demo takes its photos from {package}, which is not installed")
    folder = "data" if package == "skimage" else "datasets/images"
    return read_image(Path(spec.origin).parent / folder / name)


def _cut(photo: Pixels, inside: NDArray[Any]) -> Pixels:
    alpha = np.where(inside, 255, 0).astype(np.uint8)
    left, top, width, height = cv2.boundingRect(alpha)
    return np.dstack([photo, alpha])[top : top + height, left : left + width]


def _ellipses(photo: Pixels, *shapes: tuple[int, int, int, int]) -> NDArray[Any]:
    inside = np.zeros(photo.shape[:2], np.uint8)
    for x, y, half_width, half_height in shapes:
        cv2.ellipse(inside, (x, y), (half_width, half_height), 0, 0, 360, 1, cv2.FILLED)
    return inside


def _objects() -> dict[str, Pixels]:
    flower, coffee = _photo("sklearn", "flower.jpg"), _photo("skimage", "coffee.png")
    astronaut = _photo("skimage", "astronaut.png")
    petals = (flower[..., 0] > 100) & (_ellipses(flower, (308, 222, 146, 146)) > 0)
    return {
        "dahlia": _cut(flower, petals | (_ellipses(flower, (308, 222, 110, 110)) > 0)),
        "espresso": _cut(coffee, _ellipses(coffee, (279, 229, 198, 155), (290, 116, 116, 97))),
        "badge": _cut(astronaut, _ellipses(astronaut, (167, 383, 37, 39))),
    }


def _tinted(name: str, colour: tuple[float, float, float]) -> Pixels:
    return np.asarray((_photo("skimage", name) * 0.6 + 50) * colour, np.uint8)


def _backgrounds() -> list[Pixels]:
    return [
        _photo("sklearn", "china.jpg")[150:, 330:],
        _photo("skimage", "rocket.jpg"),
        _tinted("grass.png", (0.55, 0.9, 0.4)),
        _photo("sklearn", "flower.jpg")[:, :160],
        _tinted("gravel.png", (0.95, 1, 1)),
        _photo("skimage", "hubble_deep_field.jpg")[:500, :600],
        _tinted("brick.png", (0.8, 1.1, 1.15)),
    ]


def _paste(scene: Pixels, thing: Pixels, centre: Any, width: float, angle: float) -> NDArray[Any]:
    """Draw `thing` on `scene`, and return where it is."""
    middle = np.array(thing.shape[1::-1]) / 2
    placement = cv2.getRotationMatrix2D(tuple(middle), angle, width / thing.shape[1])
    placement[:, 2] += centre - middle
    layer = cv2.warpAffine(thing, placement, (WIDTH, HEIGHT), flags=cv2.INTER_CUBIC)
    alpha = layer[..., 3:] / 255
    scene[:] = alpha * layer[..., :3] + (1 - alpha) * scene
    return alpha[..., 0] > 0.5


def write_collection(photos: Path, masks: Path) -> None:
    """Each object on varied backgrounds. Two pictures a group also hold a recoloured decoy."""
    random, objects, backgrounds = np.random.default_rng(0), _objects(), _backgrounds()
    decoys = [objects["dahlia"][..., [2, 1, 0, 3]], objects["espresso"][..., [1, 0, 2, 3]]]
    outputs.mark_folder(masks)
    for number, (group, thing) in enumerate(objects.items()):
        (photos / group).mkdir(parents=True, exist_ok=True)
        (masks / group).mkdir(exist_ok=True)
        for index in range(IMAGES_PER_GROUP):
            background = backgrounds[(2 * number + index) % len(backgrounds)]
            scene = np.asarray(
                cv2.resize(background, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC), np.uint8
            )
            centre = random.uniform(0.38, 0.62, 2) * (WIDTH, HEIGHT)
            width = random.uniform(150, 210)
            if index % 3 == 1:
                decoy = decoys[(number + 1 + index // 3) % len(decoys)]
                centre[0], width = (0.32 + 0.36 * (index // 3)) * WIDTH, 165
                _paste(scene, decoy, (WIDTH, HEIGHT) - centre, 125, 0)
            truth = _paste(scene, thing, centre, width, random.uniform(-25, 25))
            jpeg = cv2.imencode(".jpg", scene[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 92])[1]
            (photos / group / f"{index + 1}.jpg").write_bytes(jpeg.tobytes())
            outputs.write_png(masks / group / f"{index + 1}.png", truth * np.uint8(255))
