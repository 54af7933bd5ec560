"""Learn on half of each group of ten or more, and score the other half against `single`.

    python benchmarks/learning.py SET [--method fused]

SET holds images/<group>/ and masks/<group>/. The masks are used for scoring only.
"""

import argparse
import tempfile
from pathlib import Path

import cosal_dask as cd
from cosal_dask.learning import predict
from cosal_dask.learning.training import ROUNDS


def split(data, scratch):
    """Every other image of each group is for training, and the run on those sees no other."""
    for group in sorted((data / "images").iterdir()):
        photos = sorted(group.iterdir())
        if len(photos) >= 10:
            masks = [data / "masks" / group.name / f"{photo.stem}.png" for photo in photos]
            for half, files in {
                "seen": photos[::2],
                "new": photos[1::2],
                "masks": masks[1::2],
            }.items():
                (scratch / half / group.name).mkdir(parents=True)
                for file in files:
                    (scratch / half / group.name / file.name).symlink_to(file.resolve())


def show(name, results, scratch):
    scores = cd.evaluate(results, scratch / "masks")
    if scores.problems:
        raise SystemExit(f"not scored whole: {scores.problems[0]}")
    figures = scores.overall
    print(f"{name:20}", *(f"{key} {figures[key]:.3f}" for key in ("max_f", "s_measure", "mae")))
    return figures["images"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--method", default="fused", help="whose masks are learned from")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        split(arguments.set, scratch)
        cd.run(scratch / "new", scratch / "single.zarr", method="single")
        cd.run(scratch / "seen", scratch / "seen.zarr", method=arguments.method)
        store = cd.open_store(scratch / "seen.zarr")
        for group in store.groups:
            model = cd.learn(store, group)
            for rounds in range(ROUNDS + 1):
                predict(
                    model, scratch / "new" / group, scratch / str(rounds) / group, rounds=rounds
                )
        images = show("single", scratch / "single.zarr", scratch)
        for rounds in range(ROUNDS + 1):
            show(f"{rounds} rounds of context", scratch / str(rounds), scratch)
        print(f"{images} new images in {len(store.groups)} groups")
