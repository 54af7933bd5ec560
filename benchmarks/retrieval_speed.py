"""Time dense distances, top-100 lists, their update, reranking and search.

python benchmarks/crops.py DATA FOLDER
python benchmarks/retrieval_speed.py DATA FOLDER [--only dense lists queries semantic]
"""

import argparse
import json
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from crops import GROUP, link_copy, list_photos, write_group
from harness import COSAL
from sklearn.metrics.pairwise import additive_chi2_kernel
from threadpoolctl import threadpool_limits

import cosal_dask as cd
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.distances.descriptors import REGION_ARRAYS
from cosal_dask.distances.robust import chi_squared, region_histograms
from cosal_dask.io.loading import to_working_size
from cosal_dask.kernels import load_backend
from cosal_dask.search.ranking import Ranking
from cosal_dask.search.update_tasks import dense_distances
from cosal_dask.store.commit.log import Recipe
from cosal_dask.store.commit.writer import StoreWriter
from cosal_dask.store.files import Files
from cosal_dask.store.parts import Label, PartWriter

SMALL, MIDDLE, LARGE = 20_000, 100_000, 200_000


def seconds_of(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def best_of_three(function, *arguments):
    return min(seconds_of(function, *arguments) for _ in range(3))


def read_all(store, names):
    found = [block.read(names) for block in store.blocks()]
    return {name: np.concatenate([arrays[name] for arrays in found]) for name in names}


def command(*arguments):
    """Its seconds, the peak memory of all its processes together in GB, and its summary."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([*COSAL, *map(str, arguments), "--json"], stdout=subprocess.PIPE)
    while True:
        try:
            output = process.communicate(timeout=0.5)[0]
            break
        except subprocess.TimeoutExpired:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
    if process.wait():
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - began, peak / 1e9, json.loads(output)


def dense(folder, device):
    """One task's block, from the host's arrays to the host's result."""
    backend = load_backend(device)
    arrays = read_all(cd.open_store(folder / f"{SMALL}.zarr"), ["vectors", *REGION_ARRAYS])
    chosen = np.random.default_rng(0).choice(SMALL, 8192 if device == "cpu" else 65_536)
    columns = {name: values[chosen] for name, values in arrays.items()}
    rows = {name: values[:512] for name, values in columns.items()}
    both = region_histograms(columns)
    whole = (columns["foreground"] + columns["background"]).astype(np.float32)
    whole /= whole.sum(axis=1, keepdims=True)

    def scikit_learn(*histograms):
        for one in histograms:
            additive_chi2_kernel(one[:64], one[:8192])

    def kernel():
        backend.to_host(chi_squared(backend, whole[:512], whole))

    with threadpool_limits(1):
        one, two = (64 * 8192 / best_of_three(scikit_learn, *h) for h in ([whole], both))
        for name, theirs, *ours in [
            ("Chi-squared of whole-image histograms", one, kernel),
            ("The paper's, two histograms", two, dense_distances, backend, rows, columns, "chi2"),
        ]:
            rate = 512 * len(chosen) / best_of_three(*ours)
            print(f"{name}: {rate / 1e6:,.1f} M pairs/s, {rate / theirs:.1f} x scikit-learn")
        rate = 512 * len(chosen) / best_of_three(dense_distances, backend, rows, columns, None)
        print(f"Default distance, a matrix product: {rate / 1e6:,.1f} M pairs/s")
    location = link_copy(folder / f"{SMALL}.zarr", folder / "scratch.zarr")
    command("distances", location, "--device", device)
    seconds, peak, _ = command("distances", location, "--dense", "--device", device)
    print(f"--dense, {SMALL:,} images: {seconds:.1f} s, {peak:.1f} GB")


def recall(location, only=None, samples=1000):
    """The share of the true top 100 that is listed; or that of the groups `only` within it."""
    store = cd.open_store(location)
    found = read_all(store, ["ids", "vectors"])
    ids, vectors = found["ids"], found["vectors"].astype(np.float32)
    norms, hits = np.einsum("nd,nd->n", vectors, vectors), []
    queries = np.random.default_rng(1).choice(len(ids), samples, replace=False)
    for some in np.split(queries, 10):
        for query, row in zip(some, norms - 2 * (vectors[some] @ vectors.T), strict=True):
            row[query] = np.inf
            listed = dict(store.neighbours(ids[query], 100, context=False))
            hits += [(id, id in listed) for id in ids[np.argpartition(row, 100)[:100]]]
    new = [is_listed for id, is_listed in hits if id.partition("/")[0] in (only or ())]
    overall = f"recall {np.mean([is_listed for _, is_listed in hits]):.3f}"
    return f"{overall} ({np.mean(new):.3f} of the new images)" if only else overall


def lists(data, folder, device):
    times = {}
    for count in (SMALL, LARGE):
        location = link_copy(folder / f"{count}.zarr", folder / "scratch.zarr")
        times[count], peak, _ = command("distances", location, "--device", device)
        print(f"Top 100 of {count:,}: {times[count]:.1f} s, {peak:.1f} GB, {recall(location)}")
    print(f"Ten times the images take {times[LARGE] / times[SMALL]:.1f} times as long")

    source, photos, changed = folder / "changed", list_photos(data), set()
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir()
    for group in range(LARGE // GROUP):
        name = f"{group:06}"
        if group % 100:
            (source / name).symlink_to((folder / "source" / name).resolve())
        else:
            changed.add(name)
            write_group(source / name, photos[(7 * group + 1) % len(photos)], LARGE + group)
    assert command("run", source, location)[2]["images"] == LARGE // 100
    seconds, peak, summary = command("distances", location, "--device", device)
    print(
        f"After 1% changed: {summary['neighbours']} in {seconds:.1f} s "
        f"({seconds / times[LARGE]:.3f} of a rebuild), {peak:.1f} GB, {recall(location, changed)}"
    )


def queries(data, folder):
    location, random = folder / f"{MIDDLE}.zarr", np.random.default_rng(0)
    photos = list_photos(data)[:21]
    for state in ("without saved lists", "after `cosal distances`"):
        if "after" in state:
            location = link_copy(location, folder / "scratch.zarr")
            command("distances", location)
        store = cd.open_store(location)
        ids = np.array(store.ids, object)
        print(f"{MIDDLE:,} images, {state}")
        for name, function, calls in [
            ("rerank of 100", cd.rerank, [(q, c) for q, *c in random.choice(ids, (201, 101))]),
            ("neighbours(id, 10)", type(store).neighbours, zip(random.choice(ids, 201))),
            ("search, shortlist of 50", cd.search_store, zip(photos)),
        ]:
            first, *later = (1000 * seconds_of(function, store, *call) for call in calls)
            median, high = np.percentile(later, [50, 95])
            print(f"  {name}: median {median:.1f} ms, 95% {high:.1f} ms, first {first:.0f} ms")
        print(f"  `cosal search`, whole: {command('search', location, photos[0])[0]:.1f} s")


def semantic_store(data, location):
    """400 photos' real results, each 250 times with noise, in parts as small as one core writes."""
    settings, random = cd.Settings(), np.random.default_rng(0)
    pixels, sizes = zip(*(to_working_size(p, 224) for p in list_photos(data)[:400]), strict=True)
    found = Analyser(settings).analyse(list(np.array(pixels)[:, None]))
    real = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    real["sizes"] = np.int32(sizes)
    recipe, pieces = Recipe.of(settings, "folder", settings.revision()), []
    writer = StoreWriter(Files(location), recipe, "/photos")
    for group in range(MIDDLE // 40):
        rows, part = random.choice(400, 40), PartWriter(writer.files, recipe.key)
        arrays = {name: values[rows] for name, values in real.items()}
        noise = random.normal(0, 4, arrays["vectors"].shape)
        arrays["vectors"] = np.int8((arrays["vectors"] + noise).clip(-127, 127))
        part.append([f"{group:06}/{n:02}.jpg" for n in range(40)], arrays)
        part.end_piece(Label(f"{group:06}", 1), None)
        pieces += part.write()
    writer.publish(pieces)
    writer.tidy(0)
    writer.claim.release("finished")


def semantic(data, folder):
    if not (original := folder / "semantic.zarr").exists():
        semantic_store(data, original)
    command("distances", location := link_copy(original, folder / "scratch.zarr"))
    store, photos = cd.open_store(location), list_photos(data)[400:441]
    ids = np.random.default_rng(0).choice(np.array(store.ids, object), 41)
    print(f"{MIDDLE:,} images of `semantic`, after `cosal distances`")
    for name, function, calls in [
        ("search for a new photo", cd.search_store, photos),
        ("search for a stored one", cd.search_store, ids),
    ]:
        first, *later = (1000 * seconds_of(function, store, call) for call in calls)
        print(f"  {name}: median {np.median(later):.1f} ms, first {first:.0f} ms")
    ranking, took = Ranking(), []
    for query, *candidates in (
        np.random.default_rng(1).choice(np.array(store.ids), (21, 51)).tolist()
    ):
        own = ranking.read(store, [query])
        whole = seconds_of(ranking.distances, store, own, candidates)
        read = ranking.read(store, candidates)
        tokens_of = read["local_tokens"].__getitem__
        took.append((whole, seconds_of(ranking.unordered, store, own, read, tokens_of)))
    whole, alone = 1000 * np.median(took, axis=0)
    print(f"  the pair step on 50: {alone:.1f} ms; with reading them from 50 parts, {whole:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds <set>/images")
    parser.add_argument("folder", type=Path, help="what benchmarks/crops.py filled")
    parser.add_argument("--only", nargs="+", default=["dense", "lists", "queries", "semantic"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    if "dense" in arguments.only:
        dense(arguments.folder, arguments.device)
    if "lists" in arguments.only:
        lists(arguments.data, arguments.folder, arguments.device)
    if "queries" in arguments.only:
        queries(arguments.data, arguments.folder)
    if "semantic" in arguments.only:
        semantic(arguments.data, arguments.folder)
    shutil.rmtree(arguments.folder / "scratch.zarr")


if __name__ == "__main__":
    main()
