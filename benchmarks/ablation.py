"""What each part of `fused` adds, and what SimRank adds to its prior, in max-F.

    python benchmarks/ablation.py DATA

DATA holds icoseg, msrc, voc and corel.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import get_args
from unittest import mock

import cv2
from pasted_pairs import make_pairs

from cosal_dask.analysis.analyser import Analyser
from cosal_dask.evaluation import evaluate
from cosal_dask.io.loading import load
from cosal_dask.io.sources.choice import open_source
from cosal_dask.saliency import bottom_up as methods
from cosal_dask.saliency.fused import fusion
from cosal_dask.settings import Settings


def variants():
    yield "`fused`", Analyser(Settings(method="fused"))
    for part in get_args(fusion.Part):
        with mock.patch.object(
            methods, "fused_saliency", partial(fusion.fused_saliency, without=[part])
        ):
            analyser = Analyser(Settings(method="fused"))
        yield f"`fused` without {part}", analyser
    yield "`fused` without texture", Analyser(Settings(method="fused", texture_weight=0))
    yield "`simrank`", Analyser(Settings(method="simrank"))
    yield "`cluster`, its prior", Analyser(Settings(method="cluster"))
    yield "`simrank` with no prior", Analyser(Settings(method="simrank", simrank_prior=False))


def max_f(analyser, groups, masks):
    with tempfile.TemporaryDirectory() as maps:
        for group, found in zip(groups, analyser.analyse([g.pixels for g in groups]), strict=True):
            for item, values in zip(group.items, found["maps"], strict=True):
                target = Path(maps, item.id).with_suffix(".png")
                target.parent.mkdir(exist_ok=True)
                cv2.imwrite(str(target), values)
        return f"{evaluate(maps, masks, resize=True).overall['max_f']:.3f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as pasted:
        make_pairs(data, Path(pasted))
        sets = [*(data / name for name in ("icoseg", "msrc", "voc")), Path(pasted)]
        loaded = {s: [load(g.items, 128) for g in open_source(s / "images").groups()] for s in sets}
        print("| Variant | icoseg | msrc | voc | Pasted pairs |\n|---|---|---|---|---|")
        for name, analyser in variants():
            scores = (max_f(analyser, groups, s / "masks") for s, groups in loaded.items())
            print(f"| {name} | {' | '.join(scores)} |", flush=True)
