"""Finding bad results, and correcting them: quality, misfiled photos, hints, and a large table.

    python benchmarks/review.py DATA [--only PART ...]

DATA holds the sets.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import COSAL, timed
from masks import iou, max_f, truth_of
from scipy.stats import spearmanr
from semantic import groups_of, link

import cosal_dask as cd
from cosal_dask.analysis.facts import FACTS, NAMES
from cosal_dask.report.findings import examine
from cosal_dask.store.commit.log import Recipe
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Label, PartWriter


def stored(options, images, **more):
    cd.run(images, location := options.scratch / images.parent.name, **more)
    return cd.open_store(location)


def quality(options):
    for name in ("icoseg", "msrc", "voc", "coco"):
        store = stored(options, images := options.data / name / "images")
        rows = store.table().to_pylist()
        overlaps = [iou(store.mask(row["id"]), truth_of(images / row["id"])) for row in rows]
        correlation = spearmanr([row["quality"] for row in rows], overlaps).statistic
        flagged = examine(store).flagged / len(rows)
        print(f"{name}: Spearman {correlation:.2f}; the report flags {flagged:.1%}")


def misfiled(options):
    """A tenth of each group is moved to another. A photo that is in two groups stays."""
    random, groups, truth = np.random.default_rng(0), groups_of(options.data / "voc"), {}
    contents = [hash(photo.read_bytes()) for photos in groups.values() for photo in photos]
    for name, photos in groups.items():
        single = [photo for photo in photos if contents.count(hash(photo.read_bytes())) == 1]
        moved = set(random.permutation(single)[: round(len(photos) / 10)])
        for photo in photos:
            group = random.choice(sorted(groups.keys() - {name})) if photo in moved else name
            truth[id := f"{group}/{name}-{photo.name}"] = name if photo in moved else None
            link(photo, options.scratch / "moved/mixed/images" / id)
    rows = stored(options, options.scratch / "moved/mixed/images").table().to_pylist()
    right = [row["suggested_group"] == truth[row["id"]] for row in rows if truth[row["id"]]]
    wrong = [row["suggested_group"] is not None for row in rows if not truth[row["id"]]]
    print(f"right for {sum(right)} of {len(right)} moved; set for {np.mean(wrong):.1%} of the rest")


def box_on(photo):
    """Around the largest piece of its true mask."""
    from scipy import ndimage

    labels = ndimage.label(truth_of(photo))[0]
    down, across = ndimage.find_objects(labels)[np.bincount(labels.ravel())[1:].argmax()]
    size = {"width": across.stop - across.start, "height": down.stop - down.start}
    return {"x": across.start, "y": down.start, **size}


def hints(options):
    groups = groups_of(options.data / "coco")
    chosen = [max(photos, key=lambda photo: truth_of(photo).mean()) for photos in groups.values()]
    boxes = [{"id": f"{photo.parent.name}/{photo.name}", **box_on(photo)} for photo in chosen]
    for label, given in (("no hints", []), ("a box on each group's largest object", boxes)):
        store = stored(options, images := options.data / "coco/images", hints=given)
        maps = (255 * store.map(id) + 0.5 for id in store.ids)
        print(
            f"coco, {label}: max-F {max_f(maps, (truth_of(images / id) for id in store.ids)):.3f}"
        )

    voc = groups_of(options.data / "voc")
    people = {photo.read_bytes(): photo for photo in voc["person"]}
    riders = [
        (bike, people[bike.read_bytes()]) for bike in voc["mbike"] if bike.read_bytes() in people
    ]
    for side, name in enumerate(("motorbike", "person")):
        number = np.argmax([truth_of(pair[side]).mean() for pair in riders])
        hint = {"id": number, **box_on(riders[number][side])}
        masks = cd.detect([pair[0] for pair in riders], hints=[hint]).masks
        shares = np.mean(
            [[m[truth_of(p)].mean() for p in pair] for m, pair in zip(masks, riders, strict=True)],
            0,
        )
        print(f"riders, a box on the {name}: {shares[0]:.0%} of bikes, {shares[1]:.0%} of people")


def scale(options):
    """Made-up results for a million images, in parts as small as one core's `semantic` writes."""
    files, random = Files(options.scratch / "million"), np.random.default_rng(0)
    writer, pieces = StoreWriter(files, Recipe.of(cd.Settings(), "folder", ""), "/photos"), []
    for first in range(0, 100_000, 4):
        part = PartWriter(files, writer.recipe.key)
        for group in range(first, first + 4):
            facts = random.uniform(1, 300, (10, len(NAMES))).astype(np.float32)
            part.append([f"{group:06}/image-{n}.jpg" for n in range(10)], {FACTS: facts})
            part.end_piece(Label(f"{group:06}", 1), None)
        pieces += part.write()
    writer.publish(pieces)
    writer.tidy(0)
    writer.claim.release("finished")
    done = timed(
        [*COSAL, "table", files.location, options.scratch / "t.parquet"], watch_memory=True
    )
    print(f"a table of a million rows: {done.seconds:.1f} s, {done.peak_bytes / 1e6:.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quality, misfiled, hints, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            options.scratch = Path(scratch)
            parts[name](options)
