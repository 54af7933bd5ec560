"""Stores that hold only made-up vectors, and their neighbours by brute force."""

import zlib

import numpy as np
from scipy.spatial.distance import cdist

from cosal_dask.settings import Settings
from cosal_dask.store.commit.log import Recipe
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Label, PartWriter

LENGTH = 144


def clustered(count, seed, length=LENGTH):
    """Vectors near a few of eight directions, which is as much structure as photos have."""
    basis = np.random.default_rng(0).normal(0, 8, (8, length))
    random = np.random.default_rng(seed)
    places = random.normal(0, 1, 8) + random.normal(0, 0.5, (count, 8))
    return (places @ basis + random.normal(0, 2, (count, length))).clip(-127, 127).astype(np.int8)


def brute_force(a, b):
    return (cdist(a, b, "sqeuclidean") / 2**17).astype(np.float32)


class VectorStore:
    def __init__(self, location):
        self.location, self.groups = location, {}

    def put(self, groups, drop=()):
        """`groups` maps each name to its images, as a mapping from id to vector."""
        recipe = Recipe.of(Settings(method="fused"), "folder", "1")
        writer = StoreWriter(Files(self.location), recipe, "/photos")
        part = PartWriter(writer.files, recipe.key)
        for name, images in groups.items():
            vectors = np.array(list(images.values()), np.int8)
            part.append(list(images), {"vectors": vectors})
            part.end_piece(Label(name, zlib.crc32(vectors.tobytes())), None)
        writer.publish(part.write() if groups else [])
        writer.drop(drop)
        writer.tidy(3600)
        writer.claim.release("finished")
        self.groups = {n: g for n, g in (self.groups | groups).items() if n not in drop}
        return self

    def fill(self, numbers, size=10, version=0, drop=()):
        def group(number):
            vectors = clustered(size, [number, version])
            return {f"g{number:03}/{i:02}": vector for i, vector in enumerate(vectors)}

        return self.put({f"g{number:03}": group(number) for number in numbers}, drop)

    def truth(self):
        """The sorted ids, and all their distances."""
        images = {}
        for name in sorted(self.groups, reverse=True):
            images |= self.groups[name]
        vectors = np.array([images[id] for id in sorted(images)])
        return sorted(images), brute_force(vectors, vectors)

    def recall(self, store, k=100, every=1):
        """The share of true neighbours that `store` gives. Each must be at its true distance."""
        ids, matrix = self.truth()
        place, shares = {id: i for i, id in enumerate(ids)}, []
        for id, row in list(zip(ids, matrix, strict=True))[::every]:
            found = store.neighbours(id, k, context=False)
            distances = [distance for _, distance in found]
            assert distances == sorted(distances) == [row[place[other]] for other, _ in found]
            assert len(dict(found).keys() - {id}) == min(k, len(ids) - 1)
            shares.append(np.mean(distances <= np.sort(row)[len(found)]))
        return np.mean(shares)
