"""Scoring a store, or any method's maps, against true masks."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.errors import CosalError
from cosal_dask.evaluation import metrics
from cosal_dask.evaluation.metrics import Floats, Measures
from cosal_dask.evaluation.truth import PictureFolder, read_map, read_mask
from cosal_dask.host.threads import thread_map
from cosal_dask.io.images.scaling import scale_mask
from cosal_dask.io.naming import without_extension
from cosal_dask.io.sources.base import ROOT_GROUP
from cosal_dask.store.walk import StoredImage, StoreLike, as_store, full_size_map, is_store, walk

_IMAGES_PER_TASK = 16

Figures = dict[str, float]
Prediction = tuple[NDArray[np.uint8], NDArray[np.bool_] | None]


@dataclass(frozen=True)
class Evaluation:
    """Means over images. `problems` names each image or mask that was left out, and why."""

    overall: Figures
    groups: dict[str, Figures]
    precision: list[float]  # at thresholds from 255 down to 0
    recall: list[float]
    problems: list[dict[str, str]]
    curves: dict[str, tuple[Floats, Floats]] = field(repr=False)  # of the groups asked for

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "curves"}


@dataclass(frozen=True, slots=True)
class _Case:
    group: str
    id: str
    mask_names: tuple[str, ...]
    prediction: StoredImage | str  # a stored result, or the path of a map


@dataclass
class _Sums:
    images: int = 0
    totals: Measures = field(default_factory=dict)

    def add(self, measures: Measures, rows: slice) -> None:
        self.images += len(measures["mae"][rows])
        for name, values in measures.items():
            self.totals[name] = self.totals.get(name, 0) + values[rows].sum(axis=0)

    def means(self) -> Measures:
        return {name: total / self.images for name, total in self.totals.items()}

    def figures(self) -> Figures:
        return {"images": self.images, **metrics.summarise(self.means())}


class _Tally:
    """A group's curves take 8 kB, so each is reduced to its figures as soon as it is whole."""

    def __init__(self, sizes: Mapping[str, int], curves_of: frozenset[str]) -> None:
        self.overall = _Sums()
        self._sizes, self._curves_of = sizes, curves_of
        self._open: dict[str, _Sums] = {}
        self._figures: dict[str, Figures] = {}
        self._curves: dict[str, tuple[Floats, Floats]] = {}

    def add(self, groups: list[str], measures: Measures) -> None:
        start = 0
        for group, run in groupby(groups):
            rows = slice(start, start := start + len(list(run)))
            self.overall.add(measures, rows)
            self._open.setdefault(group, _Sums()).add(measures, rows)
            if self._open[group].images == self._sizes[group]:
                self._close(group)

    def finish(self, problems: list[dict[str, str]]) -> Evaluation:
        for group in list(self._open):
            self._close(group)
        means = self.overall.means()
        return Evaluation(
            overall=self.overall.figures(),
            groups=dict(sorted(self._figures.items())),
            precision=means["precision"].tolist(),
            recall=means["recall"].tolist(),
            problems=sorted(problems, key=lambda problem: problem["id"]),
            curves=self._curves,
        )

    def _close(self, group: str) -> None:
        sums = self._open.pop(group)
        self._figures[group] = sums.figures()
        if group in self._curves_of:
            self._curves[group] = sums.means()["precision"], sums.means()["recall"]


def evaluate(
    results: StoreLike,
    masks: str | os.PathLike[str],
    *,
    resize: bool = False,
    threads: int | None = None,
    curves_of: frozenset[str] = frozenset(),
    progress: Callable[[int], object] = lambda images: None,
) -> Evaluation:
    """Score a store, or another method's maps, against true masks.

    Parameters
    ----------
    results : Store, path or URL
        A store, or a folder of maps.
    masks : path
        A folder of `<group>/<stem>.png`.
    resize : bool
        Scale a map of another size than its mask, instead of naming it as a problem.
    threads, progress : optional
        How many threads to use, and a function to call with each number of images scored.
    curves_of : frozenset of str
        The groups whose precision-recall curves to keep.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> cd.evaluate("out.zarr", "masks").overall["max_f"] > 0.8
    True
    """
    truths, (cases, sizes) = PictureFolder(masks), _list_cases(results)
    unused, problems = set(truths.files), []

    def pairs() -> Iterator[tuple[_Case, str]]:
        for case in cases:
            if (name := truths.first_of(case.mask_names)) is None:
                problems.append({"id": case.id, "cause": f"no mask {case.mask_names[0]}.png"})
                continue
            unused.discard(name)
            yield case, truths.files[name]

    pending, tally = pairs(), _Tally(sizes, curves_of)
    batches = iter(lambda: list(islice(pending, _IMAGES_PER_TASK)), [])
    for groups, measures, failed in thread_map(lambda b: _score(b, resize), batches, threads):
        progress(len(groups) + len(failed))
        problems += failed
        tally.add(groups, measures)
    problems += [{"id": name, "cause": "a mask without a map"} for name in sorted(unused)]
    if not tally.overall.images:
        raise CosalError(f"nothing could be scored; {problems[0]['id']}: {problems[0]['cause']}")
    return tally.finish(problems)


def _list_cases(results: StoreLike) -> tuple[Iterable[_Case], Mapping[str, int]]:
    """The maps to score, and how many each group has."""
    if isinstance(results, str | os.PathLike) and not is_store(os.fspath(results)):
        cases = [
            _Case(name.rpartition("/")[0] or ROOT_GROUP, name, (name,), path)
            for name, path in PictureFolder(results).files.items()
        ]
        return cases, Counter(case.group for case in cases)
    store = as_store(results)
    stored = (
        _Case(result.group, result.id, (result.name, without_extension(result.id)), result)
        for result in walk(store, ["maps", "masks"])
    )
    return stored, store.group_sizes


def _score(
    batch: list[tuple[_Case, str]], resize: bool
) -> tuple[list[str], Measures, list[dict[str, str]]]:
    """The groups and measures of the images that could be scored, and the others' problems."""
    groups, counts, overlaps, problems = [], [], [], []
    for case, mask_path in batch:
        try:
            truth = read_mask(mask_path)
            saliency, mask = _predict(case.prediction, (truth.shape[0], truth.shape[1]), resize)
        except (CosalError, OSError) as error:
            problems.append({"id": case.id, "cause": str(error)})
            continue
        groups.append(case.group)
        counts.append(metrics.count_levels(saliency, truth))
        if mask is not None:
            overlaps.append(metrics.count_overlap(mask, truth))
    if not groups:
        return [], {}, problems
    measures = metrics.measure(np.array(counts), np.array(overlaps, float) if overlaps else None)
    return groups, measures, problems


def _predict(prediction: StoredImage | str, size: tuple[int, int], resize: bool) -> Prediction:
    def check(own: tuple[int, ...]) -> None:
        if own != size and not resize:
            raise CosalError(
                f"the mask is {size[1]}x{size[0]} but the map is {own[1]}x{own[0]} "
                "(--resize scales maps to their masks)"
            )

    if isinstance(prediction, StoredImage):
        check(prediction.size)
        return full_size_map(prediction, size), scale_mask(prediction.arrays["masks"], size)
    saliency = read_map(prediction)
    check(saliency.shape)
    return saliency if saliency.shape == size else np.asarray(
        cv2.resize(saliency, size[::-1])
    ), None
