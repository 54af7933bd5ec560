"""Learning a group's object from a store's own masks, which take the place of labels."""

import difflib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError, UsageError
from cosal_dask.evaluation import metrics
from cosal_dask.io.images.scaling import Pixels, scale_mask, shrink
from cosal_dask.io.sources.base import Skipped
from cosal_dask.io.sources.choice import SourceLike
from cosal_dask.learning.features import APPEARANCE, CODE_SHAPES, CONTEXT, SIDE, Floats, View
from cosal_dask.learning.model import MAX_ROUNDS, NO_TOKENS, Model, Round
from cosal_dask.learning.tokens import Detector
from cosal_dask.store import originals
from cosal_dask.store.walk import StoreLike, as_store, seems_absent, source_of, spread

ROUNDS = 2
MAX_IMAGES = 128
PIXELS = 16_000  # that each round is fitted on
PENALTY = 0.02  # on the squared weights, per pixel
SMOOTHING = 0.6  # of counts, in steps of a code
UNSEEN = 1e-5  # the likelihood of a code that never came up


def learn(
    store: StoreLike,
    group: str | None = None,
    *,
    rounds: int = ROUNDS,
    source: SourceLike | None = None,
    skipped: list[Skipped] | None = None,
) -> Model:
    """Train a pixel classifier on one group's results, with no labels.

    Parameters
    ----------
    store : Store, path or URL
    group : str, optional
        Needed unless the store has only one.
    rounds : int
        How many rounds of context follow the first classifier.
    source : path or URL, optional
        Where the images are, if they have moved. They are read again.
    skipped : list, optional
        Gets the images that are lost or have changed. Without it they are an error.

    Returns
    -------
    Model

    Examples
    --------
    >>> cd.learn("out.zarr", "dahlia", rounds=0).predict("photos/dahlia/1.jpg").shape
    (360, 480)
    """
    if not 0 <= rounds <= MAX_ROUNDS:
        raise UsageError(f"the number of rounds must be from 0 to {MAX_ROUNDS}, not {rounds}")
    store = as_store(store)
    group = _chosen(store.groups, group)
    # An image that seems to lack the object may only have hidden it, so it teaches nothing.
    presence = store.read(group, ["presence"])["presence"]
    likely = np.flatnonzero(~seems_absent(presence) | (presence == presence.max()))
    rows = likely[spread(len(likely), MAX_IMAGES)]
    stored = store.read(group, ["masks", *originals.ARRAYS], rows)
    images, lost = originals.read_unchanged(source_of(store, source), stored, store.settings.side)
    pixels = [shrink(image, SIDE) for image in images.values()]
    own = dict(zip(stored["ids"].tolist(), stored["masks"], strict=True))
    masks = [scale_mask(own[id], (SIDE, SIDE)) for id in images]
    if lost and (skipped is None or not pixels):
        raise CosalError(f"{lost[0].id}: {lost[0].cause}; give --source if the images moved")
    if skipped is not None:
        skipped += lost
    if np.min(masks) == np.max(masks):
        raise CosalError(f"the masks of group {group!r} show no object against a background")
    if "token" not in store.arrays:
        return fit(group, pixels, np.array(masks), rounds, [NO_TOKENS] * len(pixels))
    full = list(images.values()), np.array([own[id] for id in images])
    detector, planes = Detector.fit(store.settings, *full)
    model = fit(group, pixels, np.array(masks), rounds, planes)
    return model.model_copy(update={"tokens": detector})


def _chosen(groups: Sequence[str], group: str | None) -> str:
    if group is None and len(groups) == 1:
        return groups[0]
    if group is not None and (name := group if group in groups else group.rstrip("/")) in groups:
        return name
    near = difflib.get_close_matches(group or "", groups[:10_000], 3) or groups[:3]
    hint = f"the store has {len(groups):,}, such as {', '.join(map(repr, near))}"
    if group is None:
        raise UsageError(f"name a group with --group; {hint}")
    raise CosalError(f"there is no group {group!r}; {hint}")


def fit(
    group: str,
    images: Sequence[Pixels],
    masks: NDArray[np.bool_],
    rounds: int,
    by_tokens: Sequence[Floats],
) -> Model:
    """From RGB images, their masks and what tokens say of them, all of SIDE x SIDE."""
    views = [View.of(image) for image in images]
    counts = [_count(view, mask) for view, mask in zip(views, masks, strict=True)]
    total = np.sum(counts, axis=0)
    # Each image is described by the others' counts, as a new image will be. Otherwise the rounds
    # would learn to trust colour more than it deserves.
    appearances = [
        view.appearance(_likelihoods(total - own if len(views) > 1 else total))
        for view, own in zip(views, counts, strict=True)
    ]
    random, fitted, opinions = np.random.default_rng(0), [], list[Floats]()

    def planes(image: int) -> list[Floats]:
        return appearances[image] + (views[image].context(opinions[image]) if opinions else [])

    for _ in range(rounds + 1):
        chosen = np.zeros(masks.shape, bool)
        chosen.flat[random.integers(masks.size, size=PIXELS)] = True
        chosen.flat[[masks.argmin(), masks.argmax()]] = True  # however small either side is
        samples = [
            [plane[places] for plane in (by_tokens[i], *planes(i))]
            for i, places in enumerate(chosen)
        ]
        round = _regression(np.hstack(samples).T, masks[chosen])
        opinions = [round.opinion(planes(image), by_tokens[image]) for image in range(len(views))]
        fitted.append(round.model_copy(update={"agreement": _max_f(opinions, masks)}))
    tables = _likelihoods(total).reshape(4, -1).astype(np.float64).round(2).tolist()
    return Model(group=group, images=len(views), rounds=fitted, likelihoods=tables)


def _count(view: View, mask: NDArray[np.bool_]) -> Floats:
    """How often each code is on the object and off it: (2, 2, CODES)."""
    from scipy.ndimage import gaussian_filter

    def smoothed(codes: NDArray[np.intp], shape: tuple[int, ...]) -> Floats:
        counts = np.bincount(codes, minlength=np.prod(shape)).astype(np.float32)
        return np.ravel(gaussian_filter(counts.reshape(shape), SMOOTHING))

    pairs = zip(view.codes, CODE_SHAPES, strict=True)
    return np.array([[smoothed(c[side], shape) for side in (mask, ~mask)] for c, shape in pairs])


def _likelihoods(counts: Floats) -> Floats:
    counts = counts.clip(0)
    return np.asarray(np.log(counts / (counts.sum(axis=2, keepdims=True) + 1) + UNSEEN))


def _regression(samples: Floats, labels: NDArray[np.bool_]) -> Round:
    from sklearn.linear_model import LogisticRegression

    mean, deviation = samples.mean(axis=0, dtype=float), samples.std(axis=0, dtype=float) + 1e-2
    classifier = LogisticRegression(C=1 / (PENALTY * len(labels)), solver="newton-cholesky")
    classifier.fit((samples - mean) / deviation, labels)
    weights = classifier.coef_[0] / deviation
    on_tokens, *padded = np.pad(weights, (0, 1 + APPEARANCE + CONTEXT - len(weights))).tolist()
    bias = float(classifier.intercept_[0] - weights @ mean)
    return Round(weights=padded, bias=bias, token_weight=on_tokens)


def _max_f(opinions: Sequence[Floats], masks: NDArray[np.bool_]) -> float:
    pairs = zip(opinions, masks, strict=True)
    counts = [metrics.count_levels((255 * map).astype(np.uint8), mask) for map, mask in pairs]
    return float(metrics.measure(np.array(counts))["f_curve"].mean(axis=0).max())
