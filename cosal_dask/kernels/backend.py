"""One signature for each primitive. A device supplies arrays and a way to launch kernels.

Every kernel treats the first axis as independent items and adds floats in a fixed order, so an
item's bytes do not depend on what shares its batch. CuPy's own reductions give no such promise,
which is why method code sums floats with `total`, `dot` and `segment_sums` only.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cosal_dask.kernels.tables import GABOR_TAPS, LAB_CURVE, SRGB_CURVE

Array: TypeAlias = Any  # a NumPy or a CuPy array
Device = Literal["cpu", "cuda"]


class Backend(ABC):
    device: Device
    xp: Any  # the array namespace
    batch_bytes: int  # how much memory one batch should fill
    _turn: "threading.Lock | None" = None

    @abstractmethod
    def launch(self, kernel: str, *arguments: Array | int | float) -> None:
        """Run a kernel on contiguous arrays, over the items of the first. It fills the last."""

    @abstractmethod
    def to_host(self, array: Array) -> NDArray[Any]: ...

    def shrink(self) -> None:
        """Use smaller batches from now on, because memory ran out."""
        self.batch_bytes //= 2

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Turn the device's failures into `MemoryError` or `DeviceLostError`."""
        yield

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Threads take turns on a GPU, while the others order, copy, read or write."""
        with self._turn or nullcontext():
            yield

    @contextmanager
    def off_turn(self) -> Iterator[None]:
        """Within a turn: leave the device to another thread, while this one works on the host."""
        if self._turn:
            self._turn.release()
        try:
            yield
        finally:
            if self._turn:
                self._turn.acquire()

    def to_device(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        return self.xp.ascontiguousarray(self.xp.asarray(array, dtype=dtype))

    def slabs(self, count: int, item_bytes: int) -> list[slice]:
        """As many items at a time as keep their temporaries in bounds."""
        step = max(self.batch_bytes // (3 * item_bytes), 1)
        return [slice(start, start + step) for start in range(0, count, step)]

    def in_slabs(self, function: Callable[..., Array], item_bytes: int, *arrays: Any) -> Array:
        """`function(*arrays)`, one slab at a time."""
        slabs = self.slabs(len(arrays[0]), item_bytes)
        return self.xp.concatenate([function(*(a[rows] for a in arrays)) for rows in slabs])

    def _scratch(self, like: Array, planes: int, dtype: DTypeLike = np.float32) -> Array:
        """Working memory for each item. A CUDA kernel cannot allocate its own."""
        return self.xp.empty((len(like), planes, *like.shape[1:]), dtype)

    def _floats(self, array: Array) -> Array:
        return self.to_device(array, np.float32)

    def _bytes(self, array: Array) -> Array:
        return self.to_device(array, np.uint8)

    def _indices(self, array: Array) -> Array:
        return self.to_device(array, np.int32)

    def lab(self, images: Array) -> Array:
        """sRGB (n, h, w, 3) to CIE Lab planes (n, 3, h * w), in whole units, a and b plus 128."""
        pixels = self._bytes(images).reshape(len(images), -1, 3)
        planes = self.xp.empty((len(pixels), 3, pixels.shape[1]), np.uint8)
        self.launch("lab", pixels, self._indices(SRGB_CURVE), self._indices(LAB_CURVE), planes)
        return planes

    def gabor_energy(self, grey: Array) -> Array:
        """Magnitude over eight orientations of byte planes up to 128 x 128, at half their size."""
        n, height, width = grey.shape
        energy = self.xp.empty((n, height // 2, width // 2), np.float32)
        self.launch("gabor_energy", self._bytes(grey), self._floats(GABOR_TAPS), energy)
        return energy

    def blur(self, planes: Array) -> Array:
        """Planes (n, h, w) under the binomial filter 1 4 6 4 1 both ways, edges repeated."""
        blurred = self.xp.empty(planes.shape, np.float32)
        self.launch("blur", self._floats(planes), blurred)
        return blurred

    def nearest_centre(self, points: Array, centres: Array) -> Array:
        """Labels (n, p) of byte points (n, d, p), d <= 9, given up to 256 centres (n, k, d)."""
        labels = self.xp.empty((len(points), points.shape[2]), np.uint8)
        self.launch("nearest_centre", self._bytes(points), self._floats(centres), labels)
        return labels

    def label_moments(self, labels: Array, points: Array, count: int) -> Array:
        """Exact totals (n, count, d + 2) per label: of ones, coordinates and squared norms."""
        moments = self.xp.empty((len(points), count, points.shape[1] + 2), np.int64)
        self.launch("label_moments", self._bytes(labels), self._bytes(points), moments)
        return moments

    def label_means(self, moments: Array, fallback: Array | float) -> Array:
        """The mean point of each label, from `label_moments`; `fallback` where it has no point."""
        means = self.xp.empty((*moments.shape[:2], moments.shape[2] - 2), np.float32)
        means[...] = fallback
        self.launch("label_means", self._floats(moments), means)
        return means

    def farthest_points(self, points: Array, count: int) -> Array:
        """Of byte points (n, d, p), p <= 256: their mean, then each time the one farthest off."""
        centres = self.xp.empty((len(points), count, points.shape[1]), np.float32)
        self.launch("farthest_points", self._bytes(points), centres)
        return centres

    def soft_assign(self, points: Array, centres: Array, variances: Array, values: Array) -> Array:
        """For points (n, 4, p), the mean of `values` (n, k) weighted by Gaussian likelihood.

        A centre whose variance is zero takes no part.
        """
        result = self.xp.empty((len(points), points.shape[2]), np.float32)
        model = (self._floats(array) for array in (centres, variances, values))
        self.launch("soft_assign", self._bytes(points), *model, result)
        return result

    def slic_assign(self, lab: Array, centres: Array, grid: int, position_weight: float) -> Array:
        """SLIC's step: label pixels (n, 3, s, s) with the nearest centre (L, a, b, y, x, ...).

        The candidates are the centres seeded in its own and the eight adjacent grid cells.
        """
        labels = self.xp.empty((len(lab), *lab.shape[2:]), np.uint8)
        arguments = self._floats(centres), grid, float(position_weight), labels
        self.launch("slic_assign", self._bytes(lab), *arguments)
        return labels

    def histogram(self, codes: Array, bins: int, weights: Array | None = None) -> Array:
        """Counts (n, bins) of the 16-bit codes in each row of (n, p), or sums of byte `weights`."""
        counts = self.xp.zeros((len(codes), bins), np.int32)
        weights = self._bytes(codes[:, :0] if weights is None else weights)
        self.launch("histogram", self.to_device(codes, np.uint16), weights, counts)
        return counts

    def lookup(self, codes: Array, table: Array) -> Array:
        """`table[i, codes[i]]` for 16-bit codes (n, p) and float tables (n, k)."""
        values = self.xp.empty(codes.shape, np.float32)
        self.launch("lookup", self.to_device(codes, np.uint16), self._floats(table), values)
        return values

    def chi_squared(self, rows: Array, columns: Array) -> Array:
        """Sum of (a - b)^2 / (a + b), (n, r, c), for histograms (n, r, w) and (n, c, w)."""
        by_bin = self._floats(columns.transpose(0, 2, 1))
        result = self.xp.empty((len(rows), rows.shape[1], columns.shape[1]), np.float32)
        self.launch("chi_squared", self._floats(rows), by_bin, self.total(columns), result)
        return result

    def pixel_codes(self, images: Array, masks: Array) -> Array:
        """Three codes (3, n, h * w) for each pixel of images (n, h, w, 3).

        They are 8 levels of R, G and B, plus 512 inside the mask; 4 levels of luma by 9 of two
        opponent colours over brightness; and the ternary pattern of its 4 neighbours' luma.
        """
        codes = self.xp.empty((3, *masks.shape), np.uint16)
        self.launch("pixel_codes", self._bytes(images), self._bytes(masks), codes)
        return codes.reshape(3, len(masks), -1)

    def thumbnails(self, images: Array, factor: int) -> Array:
        """Square images shrunk by a power of two, as I420 (BT.601) with the low bits dropped."""
        side = images.shape[1] // factor
        result = self.xp.empty((len(images), side * 3 // 2, side), np.uint8)
        self.launch("thumbnails", self._bytes(images), result)
        return result

    def best_matching(self, gains: Array) -> Array:
        """The column of each row in the assignment (n, k, k), k <= 256, of greatest total gain."""
        columns = self.xp.empty(gains.shape[:2], np.int32)
        self.launch("best_matching", self._floats(gains), columns)
        return columns

    def simrank(self, graph: Array, decay: float, rounds: int) -> Array:
        """All-pair SimRank of sparse, symmetric affinities W (n, k, k) with a zero diagonal.

        From S = W + I, each round sets S = decay * Q S Q^T and resets the diagonal to 1, where Q
        is W with rows that sum to 1.
        """
        scores = self.xp.empty(graph.shape, np.float32)
        scratch = self._scratch(graph, 3)
        self.launch("simrank", self._floats(graph), float(decay), rounds, scratch, scores)
        return scores

    def shortest_paths(self, lengths: Array) -> Array:
        """All-pair distances from lengths (n, k, k): zero on the diagonal, 1e9 up for no edge."""
        distances = self._floats(lengths).copy()
        self.launch("shortest_paths", distances)
        return distances

    def contrast_weights(self, images: Array) -> Array:
        """exp(-beta |z_p - z_q|^2) to each pixel's right and lower neighbour, (n, 2, h, w).

        Beta is one over twice the image's mean squared step. Edges that leave the image are 0.
        """
        weights = self.xp.empty((len(images), 2, *images.shape[1:3]), np.float32)
        self.launch("contrast_weights", self._bytes(images), weights)
        return weights

    def relaxed_cut(self, costs: Array, weights: Array, scale: float, rounds: int) -> Array:
        """Booleans u > 1/2, for the u in [0, 1] that minimises a sum over pixels and edges.

        The sum is costs * u + scale * weights * |u_p - u_q|, with |costs| and scale at most 8.
        """
        masks = self.xp.empty(costs.shape, np.uint8)
        problem = self._floats(costs), self._floats(weights), float(scale), rounds
        self.launch("relaxed_cut", *problem, self._scratch(costs, 7, np.int16), masks)
        return masks > 0

    def stretch(self, rows: Array) -> Array:
        """Each row (n, p) spread over [0, 1]; zeros where its values are all alike."""
        result = self.xp.empty(rows.shape, np.float32)
        self.launch("stretch", self._floats(rows), result)
        return result

    def with_length(self, rows: Array, length: float = 1) -> Array:
        """Each row (n, p) scaled to a Euclidean length; zeros stay zeros."""
        result = self.xp.empty(rows.shape, np.float32)
        self.launch("with_length", self._floats(rows), float(length), result)
        return result

    def midway_threshold(self, rows: Array, start: float, rounds: int) -> Array:
        """Ridler and Calvard's, for each row (n, p): midway between the means of both sides."""
        result = self.xp.empty(len(rows), np.float32)
        self.launch("midway_threshold", self._floats(rows), float(start), rounds, result)
        return result

    def normal_scores(self, cues: Array, weights: Array) -> Array:
        """The normal CDF of z-scores (n, k) under `weights`; one half where all are alike."""
        result = self.xp.empty(cues.shape, np.float32)
        self.launch("normal_scores", self._floats(cues), self._floats(weights), result)
        return result

    def dot(self, matrices: Array, vectors: Array) -> Array:
        """Matrices (n, r, c) times vectors (n, c)."""
        result = self.xp.empty(matrices.shape[:2], np.float32)
        self.launch("dot", self._floats(matrices), self._floats(vectors), result)
        return result

    def total(self, array: Array) -> Array:
        """Sum over the last axis."""
        rows = array.reshape(len(array), -1, array.shape[-1])
        ones = self.xp.ones((len(array), array.shape[-1]), np.float32)
        return self.dot(rows, ones).reshape(array.shape[:-1])

    def segment_sums(self, array: Array, starts: Array, counts: Array) -> Array:
        """Sums over the first axis, of `counts[i]` items from `starts[i]`."""
        rows = self._floats(array).reshape(len(array), -1)
        sums = self.xp.empty((len(starts), rows.shape[1]), np.float32)
        self.launch("segment_sums", self._indices(starts), self._indices(counts), rows, sums)
        return sums.reshape(len(starts), *array.shape[1:])
