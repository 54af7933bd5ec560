"""Make pairs whose object is shared and whose backgrounds differ: iCoseg objects on Corel scenes.

python benchmarks/pasted_pairs.py DATA FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

PAIRS_PER_GROUP = 4


def make_pairs(data: Path, folder: Path, seed: int = 0) -> None:
    """Write FOLDER/images and FOLDER/masks. A pair is two different photos of one iCoseg group."""
    random = np.random.default_rng(seed)
    scenes = [sorted(kind.iterdir()) for kind in sorted((data / "corel/images").iterdir())]
    for group in sorted((data / "icoseg/images").iterdir()):
        photos = random.permutation(sorted(group.iterdir()))
        for pair in range(min(PAIRS_PER_GROUP, len(photos) // 2)):
            kinds = random.choice(len(scenes), 2, replace=False)
            for path, kind in zip(photos[2 * pair :], kinds, strict=False):
                photo = Image.open(path).convert("RGB")
                mask = Image.open(data / "icoseg/masks" / group.name / f"{path.stem}.png")
                scene = Image.open(random.choice(scenes[kind])).convert("RGB").resize(photo.size)
                pasted = Image.composite(photo, scene, mask.convert("L"))
                for part, picture, suffix in (("images", pasted, "jpg"), ("masks", mask, "png")):
                    target = folder / part / f"{group.name}-{pair}" / f"{path.stem}.{suffix}"
                    target.parent.mkdir(parents=True, exist_ok=True)
                    picture.save(target, quality=92)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds icoseg/ and corel/")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    make_pairs(arguments.data, arguments.folder, arguments.seed)
