"""The semantic method's masks: their edges, printed things, SAM, and what each layer adds.

    python benchmarks/masks.py DATA [--only PART ...] [--sets icoseg voc] [--every 10]

DATA holds the sets. `sam` runs every set whole, and exports one image in `--every`.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from itertools import product
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from skimage import data as textures

import cosal_dask as cd
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.evaluation import metrics
from cosal_dask.export.options import Options
from cosal_dask.export.pictures import Renderer
from cosal_dask.io.images.scaling import scale_map
from cosal_dask.io.loading import read_image, to_working_size
from cosal_dask.saliency.semantic import method, propagation, selection
from cosal_dask.saliency.semantic.everyday import Everyday
from cosal_dask.store.walk import source_of, walk

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from fitting.photos import is_held_out

BAND = 0.01  # of the diagonal


def truth_of(photo):
    return (
        cv2.imread(str(photo.parents[2] / "masks" / photo.parent.name / f"{photo.stem}.png"), 0)
        > 127
    )


def iou(first, second):
    return (first & second).sum() / max((first | second).sum(), 1)


def band(mask):
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return mask & (depth <= max(round(BAND * np.hypot(*mask.shape)), 1))


def max_f(maps, truths):
    counts = [
        metrics.count_levels(np.uint8(each), truth)
        for each, truth in zip(maps, truths, strict=True)
    ]
    return metrics.measure(np.array(counts))["f_curve"].mean(axis=0).max()


def exported(options, name, every, choices, **settings):
    """As `cosal export` draws them, for each of several choices of its options."""
    images = options.data / name / "images"
    cd.run(images, location := options.scratch / name, **settings)
    store = cd.open_store(location)
    results = list(walk(store, ["maps", "masks", "thumbnails"]))[::every]
    truths = [truth_of(images / result.id) for result in results]
    for label, choice in choices.items():
        renderer = Renderer(source_of(store, None).find, Options("masks", **choice))
        masks = [renderer.mask(result) for result in results]
        with mock.patch.object(Renderer, "mask", side_effect=masks):
            maps = [renderer.map(result) for result in results]
        pairs = list(zip(masks, truths, strict=True))
        print(
            f"{name}, {len(masks)} images, {label}: max-F {max_f(maps, truths):.3f}, "
            f"IoU {np.mean([iou(*pair) for pair in pairs]):.3f}, "
            f"boundary IoU {np.mean([iou(*map(band, pair)) for pair in pairs]):.3f}"
        )


def edges(options):
    for name in options.sets:
        exported(options, name, 1, {"default": {}})


def sam(options):
    for name, size in product(options.sets, options.sizes):
        choices = {f"size {size}": {}, "and SAM": {"refine": "sam"}}
        exported(options, name, options.every, choices, size=size, overwrite=True)


def alone(options):
    photos = [photo for photo in sorted(options.data.glob("duts/images/*/*")) if is_held_out(photo)]
    maps = [255 * cd.detect([photo]).maps[0] + 0.5 for photo in photos]
    score = max_f(maps, map(truth_of, photos))
    print(f"duts, {len(photos)} photos left out of fitting, each alone: max-F {score:.3f}")


def prints(options):
    """Pictures and surfaces that no fitting has seen, three views of each picture."""
    random, scores = np.random.default_rng(0), {"in groups": [], "alone": []}
    surfaces = [
        np.dstack(3 * [each()]) for each in (textures.brick, textures.grass, textures.gravel)
    ]
    for photo in sorted(options.data.glob("corel/images/*/*"))[::20]:
        picture, scenes, truths = read_image(photo), [], []
        corners = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])
        for surface in surfaces:
            turn = cv2.getRotationMatrix2D(
                (0, 0), random.uniform(-30, 30), random.uniform(220, 330)
            )
            seen = (corners - 0.5 + random.normal(0, 0.06, (4, 2))) * (1, 0.75) @ turn[:, :2] + 256
            warp = cv2.getPerspectiveTransform(
                np.float32(corners * picture.shape[1::-1]), np.float32(seen)
            )
            drawn = cv2.warpPerspective(cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA), warp, (512, 512))
            truths.append(drawn[..., 3] > 127)
            ground = np.uint8(surface * random.uniform(0.5, 1, 3))
            scenes.append(np.where(truths[-1][..., None], drawn[..., :3], ground))
        scores["in groups"] += map(iou, cd.detect(scenes).masks, truths)
        scores["alone"].append(iou(cd.detect(scenes[:1]).masks[0], truths[0]))
    for label, values in scores.items():
        print(f"prints, {label}: IoU {np.mean(values):.3f}, the least {min(values):.3f}")


def by_simrank(backend, looks, *values):
    """Affinities after one round of SimRank over the grid, as the second paper has them."""
    places = np.indices(2 * [round(looks.shape[1] ** 0.5)]).reshape(2, -1).T
    steps = np.float32(abs(places[:, None] - places).sum(2) == 1)
    steps /= steps.sum(1, keepdims=True)
    affinity = np.exp(propagation.SHARPNESS * (looks @ looks.transpose(0, 2, 1) - 1))
    affinity = affinity + 0.8 * steps @ affinity @ steps.T
    return [(affinity @ each[..., None])[..., 0] / affinity.sum(2) for each in values]


def ablation(options):
    analyser = Analyser(cd.Settings())
    own, usual = analyser.method, selection.match_and_ceiling
    encode = cache(
        lambda pixels: method.Semantic._encode(
            own, np.frombuffer(pixels, "u1").reshape(1, 224, 224, 3)
        )
    )
    own._encode = lambda image: encode(image.tobytes())
    changes = {
        "The whole method": [],
        "No corresponding cue": [
            (
                selection,
                "corresponding_cue",
                lambda b, e, own, *_: [own[..., 0] * 0 + n for n in (1, 0)],
            )
        ],
        "No contrast with everyday photos in that cue": [(Everyday, "usual_match", lambda *_: 0)],
        "No ceiling": [
            (selection, "match_and_ceiling", lambda *a: (lambda m, c: [m, 0 * c + 30])(*usual(*a)))
        ],
        "No propagation": [(propagation, "propagate", lambda backend, looks, *values: values)],
        "Propagation by SimRank": [(propagation, "propagate", by_simrank)],
        "No decoder": [(own, "decoder", None)],
        "No refiner": [(own, "refiner", lambda images, logits, odds: [logits])],
    }
    sets = []
    for name in options.sets:
        groups = [
            sorted(group.iterdir()) for group in sorted((options.data / name / "images").iterdir())
        ]
        pixels = [np.stack([to_working_size(photo, 224)[0] for photo in group]) for group in groups]
        sets.append((pixels, [truth_of(photo) for group in groups for photo in group]))
    print(f"| max-F | {' | '.join(options.sets)} |")
    for label, patches in changes.items():
        with ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            cells = []
            for pixels, truths in sets:
                maps = np.concatenate([found["maps"] for found in analyser.analyse(pixels)])
                large = (
                    255 * scale_map(m, t.shape) + 0.5 for m, t in zip(maps, truths, strict=True)
                )
                cells.append(f"{max_f(large, truths):.3f}")
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (edges, alone, prints, ablation, sam)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sets", nargs="+", default=["icoseg", "msrc", "voc", "coco"])
    parser.add_argument("--every", type=int, default=10)
    parser.add_argument("--sizes", type=int, nargs="+", default=[224, 448], help="for `sam`")
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            options.scratch = Path(scratch)
            parts[name](options)
