"""Mean average precision with every image a query, and the quality of grouping by similarity.

    python benchmarks/retrieval.py DATA [--method semantic] [--group-by none folder similarity]

Each set is first copied into one flat folder under hashed names, since its folders are the labels.
"""

import argparse
import hashlib
import shutil
import tempfile
from bisect import bisect_left
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics.pairwise import additive_chi2_kernel, cosine_distances

import cosal_dask as cd

SETS = ["icoseg", "msrc", "corel", "ukbench"]
QUERIES = 6  # of each class, with several examples


def flatten(images, folder):
    """Each new name's label, in the order of a store's ids."""
    folder.mkdir()
    labels = {}
    for path in images.glob("*/*"):
        name = hashlib.sha1(path.relative_to(images).as_posix().encode()).hexdigest() + path.suffix
        shutil.copyfile(path, folder / name)
        labels[name] = path.parent.name
    return dict(sorted(labels.items()))


def mean_average_precision(rankings, labels):
    """`rankings` maps a query's number to all images, best first. The query itself is left out."""
    precisions = []
    for query, ranking in rankings.items():
        hits = np.array([labels[i] == labels[query] for i in ranking if i != query])
        assert len(hits) == len(labels) - 1
        precisions.append(np.mean(np.cumsum(hits)[hits] / (np.flatnonzero(hits) + 1)))
    return np.mean(precisions)


def by_distance(matrix):
    return dict(enumerate(np.argsort(matrix, axis=1, kind="stable").tolist()))


def led_by(store, found, ranking):
    """The images `found`, then the rest of `ranking`."""
    ids = store.ids
    return list(dict.fromkeys([*(bisect_left(ids, id) for id, _ in found), *ranking]))


def baseline(store, folder):
    """The baseline's name, features and distance."""
    if store.settings.method == "semantic":
        tokens = store.read_images(store.ids, ["token"])["token"].astype(np.float32)
        return (
            "class token, cosine",
            tokens / np.linalg.norm(tokens, axis=1)[:, None],
            cosine_distances,
        )
    pictures = (cv2.imread(str(folder / id)) for id in store.ids)
    counts = [cv2.calcHist([p], [0, 1, 2], None, [8] * 3, [0, 256] * 3).ravel() for p in pictures]
    histograms = np.array([row / row.sum() for row in counts])
    return "512-bin chi-squared", histograms, lambda a, b: -additive_chi2_kernel(a, b) / 2


def query_expansion(features, distance, matrix, count=3, alpha=3):
    """Each query becomes the mean of itself and its nearest, weighted by similarity ** alpha."""
    nearest = np.argsort(matrix, axis=1)[:, : count + 1]
    weights = (1 - np.take_along_axis(matrix, nearest, 1)).clip(0) ** alpha
    expanded = np.einsum("nk,nkd->nd", weights / weights.sum(axis=1)[:, None], features[nearest])
    return distance(expanded, features)


def k_reciprocal(matrix, k1, k2, plain_weight=0.3):
    """Zhong, Zheng, Cao and Li's reranking (2017), over the whole set."""
    matrix = matrix / matrix.max(axis=1, keepdims=True)
    order = np.argsort(matrix, axis=1)

    def reciprocal(k):
        near = np.zeros(matrix.shape, np.float32)
        np.put_along_axis(near, order[:, : k + 1], 1, axis=1)
        return near * near.T

    full, half = reciprocal(k1), reciprocal(round(k1 / 2))
    adopted = full * (full @ half.T > 2 / 3 * half.sum(axis=1))
    codes = (full + adopted @ half > 0) * np.exp(-matrix)
    codes = (codes / codes.sum(axis=1, keepdims=True))[order[:, :k2]].mean(axis=1)
    shared = np.array([np.minimum(code[code > 0], codes[:, code > 0]).sum(1) for code in codes])
    return (1 - plain_weight) * (1 - shared / (2 - shared)) + plain_weight * matrix


def baseline_rows(store, folder):
    name, features, distance = baseline(store, folder)
    matrix = distance(features, features)
    yield f"Baseline: {name}", by_distance(matrix)
    yield "+ query expansion", by_distance(query_expansion(features, distance, matrix))
    yield "+ k-reciprocal (20, 6)", by_distance(k_reciprocal(matrix, 20, 6))
    yield "+ k-reciprocal (6, 3)", by_distance(k_reciprocal(matrix, 6, 3))
    ids, reranked = store.ids, {}
    for query, ranking in by_distance(matrix).items():
        found = cd.rerank(store, ids[query], [ids[i] for i in ranking if i != query][:100])
        reranked[query] = led_by(store, found, ranking)
    yield "+ rerank of its top 100", reranked


def our_rows(store, is_brief):
    ids, location = store.ids, store.files.location
    if not is_brief:
        cd.update_distances(location, dense=True, metric="chi2", progress=False)
        yield "The paper's distance", by_distance(store.dense_distances())
    for by in ("scene", "object"):
        cd.update_distances(location, dense=True, by=by, progress=False)
        store.refresh()
        plain = by_distance(store.dense_distances())
        top = {i: led_by(store, store.neighbours(id, 100), plain[i]) for i, id in enumerate(ids)}
        yield f"By {by}, without context", plain
        yield f"By {by}, neighbours(id, 100)", top
    if "local_tokens" in store.arrays:
        hits = ([(hit.id, 0) for hit in cd.search_store(store, id, 101)] for id in ids)
        yield "With the pair step", {i: led_by(store, own, top[i]) for i, own in enumerate(hits)}


def example_rows(store, folder, labels):
    """New images as queries: the first of three examples, and all three. None is its own hit."""
    random, ids, scores = np.random.default_rng(0), store.ids, defaultdict(list)
    for label in np.repeat(np.unique(labels), QUERIES):
        rows = random.choice(np.flatnonzero(labels == label), 3, replace=False).tolist()
        for count in (1, 3):
            hits = cd.search_store(store, [folder / ids[row] for row in rows[:count]], len(ids))
            found = (bisect_left(ids, hit.id) for hit in hits)
            right = np.array([labels[row] == label for row in found if row not in rows])
            scores[count].append(np.mean(np.cumsum(right)[right] / (np.flatnonzero(right) + 1)))
    return [(f"Search with {count} examples", np.mean(own)) for count, own in scores.items()]


def grouping_rows(store, labels):
    """B-cubed: the share of an image's group in its class, and of its class in its group."""
    groups = np.array([store.groups_of(id)[0] for id in store.ids])
    same_group, same_class = groups[:, None] == groups, labels[:, None] == labels
    both = (same_group & same_class).sum(axis=1)
    yield "Groups: purity", np.mean(both / same_group.sum(axis=1))
    yield "Groups: completeness", np.mean(both / same_class.sum(axis=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds <set>/images/<class>/")
    parser.add_argument("--method", default="fused")
    parser.add_argument("--sets", nargs="+", default=SETS, help="names in DATA, or whole paths")
    parser.add_argument("--group-by", nargs="+", default=["none"])
    parser.add_argument("--brief", action="store_true", help="leave out the baselines")
    parser.add_argument("--examples", action="store_true", help="compare three examples with one")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    table = defaultdict(list)
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "flat")
            labels = np.array([*flatten(arguments.data / name / "images", folder).values()])
            for group_by in arguments.group_by:
                location, is_first = Path(scratch, group_by), group_by == arguments.group_by[0]
                options = {"group_by": group_by, "workers": arguments.workers, "progress": False}
                cd.run(folder, location, arguments.method, **options)
                store = cd.open_store(location)
                for row, rankings in (
                    baseline_rows(store, folder) if is_first and not arguments.brief else ()
                ):
                    table[row].append(mean_average_precision(rankings, labels))
                for row, rankings in our_rows(store, arguments.brief):
                    table[f"{row} ({group_by})"].append(mean_average_precision(rankings, labels))
                for row, value in example_rows(store, folder, labels) if arguments.examples else ():
                    table[row].append(value)
                for row, share in grouping_rows(store, labels) if group_by == "similarity" else ():
                    table[row].append(share)
    print(f"| {arguments.method} | {' | '.join(arguments.sets)} | mean |")
    for row, values in table.items():
        print(f"| {row} | {' | '.join(f'{value:.3f}' for value in [*values, np.mean(values)])} |")


if __name__ == "__main__":
    main()
