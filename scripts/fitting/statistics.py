"""The statistics of everyday photos that ship beside a head."""

import numpy as np
from sklearn.cluster import KMeans

from cosal_dask.kernels import load_backend
from cosal_dask.saliency.batch import DETAILS
from cosal_dask.saliency.planes import unit
from cosal_dask.saliency.semantic.everyday import EARLY, Everyday, brief
from fitting.features import INPUT_SCALE, PATCH_SCALE

RIDGE = 0.003  # keeps whitening from blowing up directions that photos hardly use
KINDS = 512
CPU = load_backend("cpu")


def principal_axes(rows):
    """Variances and axes, the largest first."""
    variances, axes = np.linalg.eigh(np.cov(rows.T))
    return variances[::-1], axes[:, ::-1]


def detail_axes(rows, count):
    """Half whitened, and with the shift as a last row."""
    variances, axes = principal_axes(rows)
    axes = (axes / np.sqrt(variances + variances.mean()))[:, :count]
    return np.vstack([axes, -rows.mean(0) @ axes])


def fit_everyday(features, cover, everyday, photos):
    """From the first `everyday` photos, and some of the other `photos` for the rarer kinds."""
    patches = features.patches[:everyday] / np.float32(PATCH_SCALE)
    width, some = patches.shape[2], np.s_[: photos : max(photos // 1000, 1), ::5]
    varied = features.patches[some].reshape(-1, width) / np.float32(PATCH_SCALE)
    early = features.inputs.reshape(*features.patches.shape[:2], -1)[some][..., :width]
    # The spread of objects is left out, or common ones, such as people, would be played down.
    variances, axes = principal_axes(patches[cover[:everyday, 0] < 0.05])
    whitening, mean = axes / np.sqrt(variances / variances.sum() + RIDGE), patches.mean((0, 1))
    whitening = np.float32(whitening @ principal_axes((varied - mean) @ whitening)[1])

    own, others = (brief(CPU, (tokens - mean) @ whitening) for tokens in (patches, varied))
    looks = np.concatenate([others, own[:, ::3].reshape(-1, own.shape[2])])
    clusters = KMeans(KINDS, init="random", n_init=1, max_iter=15, random_state=0).fit(looks)
    kinds, sample = unit(CPU, clusters.cluster_centers_), looks[::4]
    matches = np.mean([(sample @ photo.T).max(1) for photo in own[::2]], axis=0)
    terms = np.c_[(sample @ kinds.T).clip(0) ** 2, np.ones(len(sample))]
    found = (
        mean,
        whitening,
        np.linalg.inv(whitening),
        kinds,
        np.linalg.solve(terms.T @ terms + np.eye(KINDS + 1), terms.T @ matches),
        detail_axes(early.reshape(-1, width) / np.float32(INPUT_SCALE), EARLY),
        detail_axes(varied, DETAILS - EARLY),
    )
    return Everyday(*map(np.float32, found))
