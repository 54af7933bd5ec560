"""Groups made up from the training pictures, and what the group layer says about them.

The photos' classes are not used: a mask marks all salient objects, so a photo of a tennis ball may
show a player. Photos are of one kind if what their masks hold looks alike to the backbone.
"""

from typing import NamedTuple

import cv2
import numpy as np
from sklearn.cluster import KMeans
from tqdm import trange

from cosal_dask.kernels import load_backend
from cosal_dask.saliency.batch import Batch
from cosal_dask.saliency.planes import resized, unit, weighted_mean
from cosal_dask.saliency.semantic.groups import Groups
from cosal_dask.saliency.semantic.propagation import evidence
from cosal_dask.saliency.semantic.selection import select
from fitting.features import PATCH_SCALE
from fitting.samples import SLOTS, VIEWS

PHOTOS_IN_A_KIND = 100, 50, 50, 25  # in each of several clusterings
SIZES = 2, 3, 5, 8, 10, 12, 12
LEAST_AREA = 0.004
CPU = load_backend("cpu")


class Examples(NamedTuple):
    pictures: np.ndarray  # (n,)
    targets: np.ndarray  # (n, SLOTS) which of each picture's objects the group means
    evidence: np.ndarray  # (n, p, EVIDENCE)


def truth_of(picture, targets, side):
    mask = picture[..., 3] * targets[picture[..., 4]]
    return cv2.resize(mask, (side, side), interpolation=cv2.INTER_AREA) / np.float32(255)


def covers(features):
    """How much of each patch each object covers: (n, SLOTS, p)."""
    cover = np.zeros((*features.sources.shape, features.patches.shape[1]), np.float16)
    slots, grid = np.eye(SLOTS, dtype=bool), features.inputs.shape[1]
    for number, slot in np.argwhere(features.sources >= 0):
        cover[number, slot] = truth_of(features.pictures[number], slots[slot], grid).ravel()
    return cover


class GroupMaker:
    def __init__(self, features, cover, everyday, photos):
        self.features, self.cover, self.everyday, self.photos = features, cover, everyday, photos
        self.rng = np.random.default_rng(0)
        self.prints = np.flatnonzero(features.sources[:, 0] >= photos).reshape(-1, VIEWS)
        self.kinds = list(self._kinds())
        self.chances = np.sqrt([len(pictures) for pictures, _ in self.kinds])

    def looks(self, pictures):
        return self.everyday.looks(CPU, self.features.patches[pictures] / np.float32(PATCH_SCALE))[
            0
        ]

    def _kinds(self):
        """The pictures that clearly hold each kind, and in which slots."""
        means = [
            weighted_mean(self.looks([n]), np.float32(self.cover[[n], 0]))
            for n in range(self.photos)
        ]
        objects, sources = unit(CPU, np.concatenate(means)), self.features.sources
        is_visible = self.cover.mean(2, dtype=np.float32) > LEAST_AREA
        is_photo = (sources >= 0) & (sources < self.photos)
        for seed, size in enumerate(PHOTOS_IN_A_KIND):
            clusters = KMeans(max(self.photos // size, 20), n_init=1, random_state=seed).fit(
                objects
            )
            for number, centre in enumerate(unit(CPU, clusters.cluster_centers_)):
                likeness, members = objects @ centre, clusters.labels_ == number
                if members.sum() >= 8 and (usual := np.median(likeness[members])) > 0.45:
                    share = likeness[sources % self.photos] * is_photo / usual
                    targets, doubtful = (share > 0.8) & is_visible, abs(share - 0.65) < 0.15
                    pictures = np.flatnonzero(targets.any(1) & ~doubtful.any(1))
                    yield pictures, targets[pictures]

    def _group(self):
        """Pictures, their targets, and whether each is alone."""
        rng, sources = self.rng, self.features.sources
        if (chance := rng.random()) < 0.27:
            views = rng.permutation(rng.choice(self.prints))[: rng.integers(1, VIEWS + 1)]
            pictures = views if chance < 0.15 else rng.integers(self.photos, size=8)
            return pictures, sources[pictures] >= 0, chance >= 0.15
        pictures, targets = self.kinds[
            rng.choice(len(self.kinds), p=self.chances / self.chances.sum())
        ]
        is_plain, composites = (
            pictures < self.photos,
            rng.uniform(*rng.choice([(0, 0.2), (0.3, 1)])),
        )
        odds = np.where(
            is_plain, (1 - composites) / (is_plain.sum() + 1), composites / len(pictures)
        )
        chosen = rng.choice(len(odds), min(rng.choice(SIZES), len(odds)), False, odds / odds.sum())
        # One photo's object twice would be too easy.
        origins = np.where(targets[chosen], sources[pictures[chosen]], -1).max(1)
        chosen = chosen[np.unique(origins, return_index=True)[1]]
        return pictures[chosen], targets[chosen], False

    def _spoilt(self, objectness):
        """The head knows these pictures too well, and real objects are often not salient."""
        rng, count, grid = self.rng, len(objectness), self.features.inputs.shape[1]
        if rng.random() < 0.5:
            return objectness
        drift = resized(CPU, rng.standard_normal((count, 5, 5), np.float32), grid).reshape(
            count, -1
        )
        doubt = rng.uniform(0, 4) * rng.random((count, 1), np.float32)
        return objectness * rng.uniform(0.5, 1) + rng.uniform(0, 2.5) * drift - doubt

    def examples(self, objectness, count):
        """From `count` groups. `objectness(pictures)` gives the head's logits (n, p)."""
        found = []
        for _ in trange(count, desc="groups"):
            pictures, targets, are_alone = self._group()
            sizes = np.array([1] * len(pictures) if are_alone else [len(pictures)])
            groups = Groups.of(Batch(CPU, None, sizes, sizes), np.zeros(len(pictures), bool))
            logits = self._spoilt(objectness(pictures))
            chosen = select(CPU, self.everyday, _at_once, self.looks(pictures), logits, groups)
            truth = (self.cover[pictures] * targets[..., None]).sum(1, dtype=np.float32)
            hits = (chosen.match * truth).sum(1) / (truth.sum(1) + 1e-6)
            # Where the group layer chose another object, the decoder would learn to ignore it.
            kept = (hits > 0.15) & (np.median(hits) > 0.4)
            told = evidence(CPU, logits, chosen.match, chosen.peak, chosen.in_company)
            found.append((pictures[kept], targets[kept], told[kept].astype(np.float16)))
        return Examples(*map(np.concatenate, zip(*found, strict=True)))


def _at_once(function, *arrays):
    return function(*arrays)
