"""Scoring a store, or any method's maps, against true masks."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cosal_dask.collection.folders import ROOT_GROUP
from cosal_dask.collection.urls import is_url
from cosal_dask.errors import CosalError
from cosal_dask.evaluation import metrics
from cosal_dask.evaluation.metrics import Floats, Measures
from cosal_dask.evaluation.truth import PictureFolder, read_map, read_mask
from cosal_dask.naming import without_extension
from cosal_dask.parallel import thread_map
from cosal_dask.resize import scale_mask
from cosal_dask.results import Result, StoreLike, as_store, full_size_map, walk
from cosal_dask.store import Store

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
    prediction: Result | str  # a stored result, or the path of a map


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


def evaluate(
    results: StoreLike,
    masks: str | os.PathLike[str],
    *,
    resize: bool = False,
    threads: int | None = None,
    curves_of: frozenset[str] = frozenset(),
    progress: Callable[[int], object] = lambda images: None,
) -> Evaluation:
    """Score a store, or a folder of maps, against `masks/<group>/<stem>.png`.

    With `resize`, a map of another size than its mask is scaled to it, instead of being named.
    """
    truths = PictureFolder(masks)
    unused, problems = set(truths.files), []

    def pairs() -> Iterator[tuple[_Case, str]]:
        for case in _cases(results):
            if (name := truths.first_of(case.mask_names)) is None:
                problems.append({"id": case.id, "cause": f"no mask {case.mask_names[0]}.png"})
                continue
            unused.discard(name)
            yield case, truths.files[name]

    pending = pairs()
    batches = iter(lambda: list(islice(pending, _IMAGES_PER_TASK)), [])
    overall, groups, curves = _Sums(), {}, {}
    open_groups: dict[str, _Sums] = {}
    sizes = as_store(results).group_sizes if _is_store(results) else {}

    def close(group: str) -> None:
        sums = open_groups.pop(group)
        groups[group] = sums.figures()
        if group in curves_of:
            curves[group] = sums.means()["precision"], sums.means()["recall"]

    for names, measures, failed in thread_map(lambda b: _score(b, resize), batches, threads):
        progress(len(names) + len(failed))
        problems += failed
        start = 0
        for group, run in groupby(names):
            rows = slice(start, start := start + len(list(run)))
            open_groups.setdefault(group, _Sums()).add(measures, rows)
            overall.add(measures, rows)
            # Curves take 8 kB a group, too much to keep for every group of a large store.
            if open_groups[group].images == sizes.get(group):
                close(group)
    for group in list(open_groups):
        close(group)

    problems += [{"id": name, "cause": "a mask without a map"} for name in sorted(unused)]
    if not overall.images:
        raise CosalError(f"nothing could be scored; {problems[0]['id']}: {problems[0]['cause']}")
    means = overall.means()
    precision, recall = means["precision"].tolist(), means["recall"].tolist()
    problems.sort(key=lambda problem: problem["id"])
    groups = dict(sorted(groups.items()))
    return Evaluation(overall.figures(), groups, precision, recall, problems, curves)


def _is_store(results: StoreLike) -> bool:
    if isinstance(results, Store):
        return True
    return is_url(os.fspath(results)) or Path(results, "zarr.json").exists()


def _cases(results: StoreLike) -> Iterator[_Case]:
    if isinstance(results, Store) or _is_store(results):
        for result in walk(as_store(results), ["maps", "masks"]):
            names = (result.name, without_extension(result.id), result.id)
            yield _Case(result.group, result.id, names, result)
    else:
        for name, path in PictureFolder(results).files.items():
            yield _Case(name.rpartition("/")[0] or ROOT_GROUP, name, (name,), path)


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


def _predict(prediction: Result | str, size: tuple[int, int], resize: bool) -> Prediction:
    def check(own: tuple[int, ...]) -> None:
        if own != size and not resize:
            raise CosalError(
                f"the mask is {size[1]}x{size[0]} but the map is {own[1]}x{own[0]} "
                "(--resize scales maps to their masks)"
            )

    if isinstance(prediction, Result):
        check(prediction.size)
        return full_size_map(prediction, size), scale_mask(prediction.arrays["masks"], size)
    saliency = read_map(prediction)
    check(saliency.shape)
    return saliency if saliency.shape == size else np.asarray(
        cv2.resize(saliency, size[::-1])
    ), None
