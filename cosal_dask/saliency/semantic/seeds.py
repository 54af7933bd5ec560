"""Where to begin looking for the common object: the corresponding cue, on learned features.

A patch is a good seed if it looks like an object, and if most other images have a patch like it,
more so than everyday photos do. People are in many photos; a bench in all of them means more.
"""

from cosal_dask.kernels import Array, Backend
from cosal_dask.saliency.planes import sigmoid
from cosal_dask.saliency.semantic.everyday import Everyday

SOFTNESS = 5  # divides the per-image logits, so that a doubtful object can still be chosen
SURPRISE = 15  # the weight of a match beyond the usual, in the logarithm of a seed


def salient(backend: Backend, objectness: Array) -> Array:
    return sigmoid(backend, objectness / SOFTNESS) ** 2


def corresponding_cue(
    backend: Backend,
    everyday: Everyday,
    own: Array,
    theirs: Array,
    their_objectness: Array,
    shares: Array,
) -> list[Array]:
    """A factor (n, p) for the seeds, and how well each patch is matched in the other images.

    From brief looks (n, p, d), and the partners' (n, k, p, d) with their shares (n, k).
    """
    xp, (count, partners, patches) = backend.xp, their_objectness.shape
    products = own @ theirs.reshape(count, partners * patches, -1).transpose(0, 2, 1)
    products = products.reshape(count, patches, partners, patches)
    places = products.argmax(3)
    best = xp.take_along_axis(products, places[..., None], 3)[..., 0]

    def mean(values: Array) -> Array:
        return values @ shares[..., None]

    # A few close matches must not make up for the images that have none.
    match = mean(xp.minimum(best, mean(best)))[..., 0]
    # The sky is in every photo of aeroplanes, but is an object in none.
    found = xp.take_along_axis(their_objectness.transpose(0, 2, 1), places, 1)
    are_objects = mean(sigmoid(backend, found))[..., 0] + 1e-3
    cue = xp.exp(SURPRISE * (match - everyday.usual_match(own))) * are_objects
    return [cue / cue.max(1, keepdims=True), match]
