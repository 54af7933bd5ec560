import cv2
import numpy as np
import py_sod_metrics as sod
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosal_dask.evaluation import metrics
from tests.evaluation.oracle import oracle_figures

pytestmark = pytest.mark.filterwarnings("ignore")


def figures(saliency, truth):
    measures = metrics.measure(metrics.count_levels(saliency, truth)[None])
    return metrics.summarise({name: values[0] for name, values in measures.items()})


def blobs(random, shape):
    return cv2.resize(random.random((4, 4)), shape[::-1])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(12, 50), st.integers(12, 50)),
    levels=st.tuples(st.integers(0, 255), st.integers(0, 255)),
    kind=st.sampled_from(["noisy", "binary", "inverted", "black", "white"]),
    cover=st.sampled_from([0, 0.3, 0.6, 2]),
)
def test_every_measure_agrees_with_pysodmetrics(seed, shape, levels, kind, cover):
    random = np.random.default_rng(seed)
    truth = blobs(random, shape) < cover
    guess = (truth + blobs(random, shape) + random.random(shape)) / 3
    low, high = min(min(levels), 240), max(max(levels), min(levels) + 15)
    saliency = {
        "noisy": low + guess * (min(high, 255) - low),
        "binary": (guess > 0.5) * 255,
        "inverted": 255 - guess * 255,
        "black": guess * 0,
        "white": guess * 0 + 255,
    }[kind].astype(np.uint8)
    expected = oracle_figures([(saliency, truth * np.uint8(255))])
    found = figures(saliency, truth)
    if not truth.any() and saliency.max() == 0:
        expected["iou"] = 1
    assert found == pytest.approx(expected, abs=1e-7)


def test_precision_and_recall_curves_agree():
    random = np.random.default_rng(0)
    truth = blobs(random, (40, 30)) < 0.5
    saliency = (truth * 60 + random.integers(20, 150, truth.shape)).astype(np.uint8)
    oracle = sod.Fmeasure()
    oracle.step(saliency, truth * np.uint8(255))
    measures = metrics.measure(metrics.count_levels(saliency, truth)[None])
    assert measures["precision"][0] == pytest.approx(oracle.get_results()["pr"]["p"])
    assert measures["recall"][0] == pytest.approx(oracle.get_results()["pr"]["r"])


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (6, 6)])
def test_an_object_in_the_last_corner_scores_where_the_oracle_gives_nan(shape):
    truth = np.zeros(shape, bool)
    truth[-1, -1] = True
    found = figures(truth * np.uint8(255), truth)
    assert np.isfinite(list(found.values())).all()
    assert [found[name] for name in ("max_f", "s_measure", "iou")] == pytest.approx([1, 1, 1])
