"""The backbone's output for every training picture, kept on disk."""

from types import SimpleNamespace

import numpy as np
import torch
from numpy.lib.format import open_memmap
from toolz import partition_all
from tqdm import tqdm

from cosal_dask.kernels import load_backend
from cosal_dask.saliency.semantic.networks.head import FittedHead
from cosal_dask.saliency.semantic.runtime import Runtime
from fitting.photos import SIDE, read_photo
from fitting.samples import NO_OBJECT, SLOTS, VIEWS, counts, make_samples

# Eight bits are enough, and let the whole cache stay in memory.
INPUT_SCALE, PATCH_SCALE = 24, 400
NAMES = "pictures", "sources", "inputs", "patches"


def as_bytes(values, scale):
    return np.rint(values * scale).clip(-127, 127).astype(np.int8)


def encode(model, paths, everyday, folder):
    """Through the runtime that jobs use, so that networks learn from what they will be given."""
    runtime = Runtime(model, load_backend("cpu"), SIDE, torch.get_num_threads())
    backbone = runtime.load("backbone")

    def one(image):
        _, patches, *layers = backbone(np.ascontiguousarray(image[..., :3]))
        inputs = FittedHead.inputs(*map(torch.from_numpy, layers)).numpy()
        return as_bytes(inputs, INPUT_SCALE), as_bytes(patches, PATCH_SCALE)

    total, files = len(paths) + np.dot(counts(len(paths)), [1, 1, VIEWS]), {}
    samples = make_samples(list(map(read_photo, paths)), everyday)
    for number, batch in enumerate(partition_all(16, tqdm(samples, "backbone", total))):
        pictures = np.stack([picture for picture, _ in batch])
        sources = np.array([own + [NO_OBJECT] * (SLOTS - len(own)) for _, own in batch])
        arrays = pictures, sources, *runtime.in_slabs(one, pictures)
        for name, array in zip(NAMES, arrays, strict=True):
            if name not in files:
                shape = int(total), *array.shape[1:]
                files[name] = open_memmap(folder / f"{name}.npy", "w+", array.dtype, shape)
            files[name][16 * number :][:16] = array


def cached_features(model, paths, everyday, folder):
    if not (done := folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        encode(model, paths, everyday, folder)
        done.touch()
    return SimpleNamespace(**{name: np.load(folder / f"{name}.npy", "c") for name in NAMES})
