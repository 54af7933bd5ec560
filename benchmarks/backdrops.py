"""Paste one set's objects on a few backdrops that all share, for benchmarks/retrieval.py.

    python benchmarks/backdrops.py SET SCENES OUT

SET holds images/<group>/ and masks/<group>/, and SCENES is a folder of photos. A distance that
goes by the object finds an image's own group in OUT; one that goes by the scene does not.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

CANVAS, LONGEST, BACKDROPS, EACH = (480, 360), 220, 8, 8


def objects_in(group):
    for photo in sorted(group.iterdir()):
        mask = Image.open(group.parents[1] / "masks" / group.name / f"{photo.stem}.png")
        if box := mask.getbbox():
            whole = Image.open(photo).convert("RGB")
            whole.putalpha(mask.convert("L"))
            yield ImageOps.contain(whole.crop(box), (LONGEST, LONGEST))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("set", "scenes", "out"):
        parser.add_argument(name, type=Path)
    given, random = parser.parse_args(), np.random.default_rng(0)
    scenes = random.choice(sorted(given.scenes.iterdir()), BACKDROPS, replace=False)
    for group in sorted((given.set / "images").iterdir()):
        (folder := given.out / "images" / group.name).mkdir(parents=True)
        pairs = zip(random.permutation(scenes)[:EACH], objects_in(group), strict=False)
        for number, (scene, cutout) in enumerate(pairs):
            picture = Image.open(scene).convert("RGB").resize(CANVAS)
            corner = random.integers(20, np.subtract(CANVAS, cutout.size) - 20)
            picture.paste(cutout, corner.tolist(), cutout)
            picture.save(folder / f"{number}.jpg", quality=92)
