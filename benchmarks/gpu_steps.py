"""The steps that benchmarks/gpu.py runs, one in each process. Each yields names and figures."""

import hashlib
import json
import shutil
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from itertools import chain, cycle, islice
from pathlib import Path
from unittest import mock

import numpy as np
from harness import link_groups, mixed_sizes, timed, timed_run

import cosal_dask as cd
from cosal_dask.analysis import selfcheck
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.host.threads import cores
from cosal_dask.io.loading import load
from cosal_dask.io.sources.choice import open_source
from cosal_dask.kernels import load_backend
from cosal_dask.saliency.batch import Batch

SCRATCH = Path(sys.argv[1])
PHOTOS, SOURCE, STAND_IN = SCRATCH / "photos", SCRATCH / "source", SCRATCH / "model"
DEVICE, IMAGES = json.loads((SCRATCH / "plan.json").read_text()).values()
BATCH = min(2048, IMAGES // 4)
METHODS = "semantic", "fused", "cluster"
MAX_F_TOLERANCE = 0.005


def settings_of(method):
    is_missing = method == "semantic" and STAND_IN.exists()
    return cd.Settings(method=method, **({"model": str(STAND_IN)} if is_missing else {}))


def flags_of(method):
    model = ["--set", f"model={settings_of(method).model}"] * (method == "semantic")
    return ["--device", DEVICE, *model]


def some_groups(images=BATCH):
    count = len(mixed_sizes(images))
    return [group.items for group in islice(open_source(SOURCE).groups(), count)]


def pixels_of(groups, method):
    return [load(items, settings_of(method).side, cores()).pixels for items in groups]


def seconds(work):
    """How long `work` takes, the device's part included."""
    wait = load_backend(DEVICE).xp.cuda.Device().synchronize if DEVICE == "cuda" else lambda: None
    wait()
    began = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - began


def best(work):
    return min(seconds(work) for _ in range(3))


def gap(found, expected):
    """Between the maps of two lists of groups, on average."""
    maps = [np.concatenate([each["maps"] for each in both]) / 255 for both in (found, expected)]
    return float(abs(maps[0] - maps[1]).mean())


def inputs():
    from stand_in_model import write_stand_in

    from cosal_dask.demo.scenes import write_collection
    from cosal_dask.kernels.devices import gpu_names, kernel_cache

    if not PHOTOS.exists():
        write_collection(PHOTOS / "images", PHOTOS / "masks")
    link_groups(sorted(PHOTOS.glob("images/*/*")), SOURCE, mixed_sizes(IMAGES))
    try:
        cd.Settings().revision()
    except cd.CosalError:
        write_stand_in(STAND_IN)
    yield "weights", "random" if STAND_IN.exists() else "real"
    yield "versions", selfcheck.versions()
    yield "cores", cores()
    yield "kernels_cached", len(list(kernel_cache().glob("*")))
    yield "gpus", gpu_names() if DEVICE == "cuda" else []


def checked(checks):
    passed, problems = [], []
    for check in checks:
        if check.problem:
            yield "problems", (problems := [*problems, f"{check.name}: {check.problem}"])
        else:
            yield "passed", (passed := [*passed, check.name])


def kernels():
    yield from checked(selfcheck.check_kernels(load_backend(DEVICE)))


def methods():
    from cosal_dask.kernels.devices import kernel_cache
    from cosal_dask.saliency import registry

    check = partial(selfcheck.check_method, load_backend(DEVICE))
    yield from checked(check(settings_of(method)) for method in registry.METHODS)
    yield "kernels_cached", len(list(kernel_cache().glob("*")))


def video():
    from cosal_dask.analysis.synthetic import disc_scenes

    def problem(method):
        settings = settings_of(method)
        scene = disc_scenes(1, settings.side)[0][0]
        frames, order = np.stack([np.roll(scene, 2 * n, 1) for n in range(6)]), np.arange(6)
        both = (Analyser(settings, each).analyse([frames], [order]) for each in (DEVICE, "cpu"))
        return (found := gap(*both)) > selfcheck.METHOD_TOLERANCE and f"maps differ by {found:.3f}"

    yield from checked(selfcheck.check(m, partial(problem, m)) for m in ("fused", "semantic"))


def search():
    from cosal_dask.distances import nearest
    from cosal_dask.search.update_tasks import dense_distances

    vectors = np.random.default_rng(0).integers(-20, 20, (5000, 708), np.int8)
    table, rows = nearest.VectorTable([vectors[:4000], vectors[4000:]]), np.arange(0, 5000, 50)
    (arrays,) = Analyser(settings_of("fused")).analyse(selfcheck.sample_groups(128)[2:])

    def problem(function, *arguments):
        found, expected = (function(load_backend(each), *arguments) for each in (DEVICE, "cpu"))
        if function is dense_distances:
            return np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
        return np.testing.assert_equal(found, expected)

    problems = {
        "nearest": (nearest.exact_nearest, table, np.arange(5000) % 7 > 0, vectors[rows], 100),
        "offers": (nearest.exact_offers, table, rows, np.full(5000, 1.3, np.float32)),
        **{f"dense {m}": (dense_distances, arrays, arrays, m) for m in (None, "chi2", "cosine")},
    }
    yield from checked(selfcheck.check(n, partial(problem, *p)) for n, p in problems.items())


def out_of_memory():
    """With room for a small part of a batch, the results must be the same."""
    if DEVICE != "cuda":
        yield "skipped", "it needs a GPU"
        return
    import cupy
    import torch

    def problem(method):
        groups, analyser = pixels_of(some_groups(), method), Analyser(settings_of(method), DEVICE)
        pool, usual = cupy.get_default_memory_pool(), analyser.backend.batch_bytes
        pool.set_limit(0)
        torch.cuda.set_per_process_memory_fraction(1.0)
        expected = analyser.analyse(groups)
        pool.free_all_blocks()
        torch.cuda.empty_cache()
        pool.set_limit(400 << 20)
        torch.cuda.set_per_process_memory_fraction((400 << 20) / cupy.cuda.Device().mem_info[1])
        found = gap(analyser.analyse(groups), expected)
        shrunk, analyser.backend.batch_bytes = analyser.backend.batch_bytes, usual
        return "memory never ran out" if shrunk == usual else found > 0.002 and f"off by {found}"

    yield from checked(selfcheck.check(m, partial(problem, m)) for m in ("fused", "semantic"))


def ceilings():
    from cosal_dask.pipeline.worker.decoders import load_in_processes

    backend, host = load_backend(DEVICE), np.ones(1 << 28, np.uint8)
    source, target = backend.to_device(host), backend.xp.ones(len(host), np.uint8)
    square = backend.xp.ones(2 * [4096 if DEVICE == "cuda" else 1024], np.float32)
    limits = {
        "bytes_a_second": 2 * host.nbytes / best(lambda: backend.xp.copyto(target, source)),
        "float32_a_second": 2 * len(square) ** 3 / best(lambda: square @ square),
    }
    limits["network_a_second"] = limits["float32_a_second"]
    if DEVICE == "cuda":
        half = square.astype(np.float16)
        limits["network_a_second"] = 2 * len(half) ** 3 / best(lambda: half @ half)
        yield "upload_bytes_a_second", host.nbytes / best(lambda: backend.to_device(host))
    (SCRATCH / "limits.json").write_text(json.dumps(limits))
    yield from limits.items()
    items = [item for group in some_groups() for item in group]
    with ThreadPoolExecutor(cores()) as pool:
        yield "read_a_second", len(items) / best(lambda: list(pool.map(lambda i: i.read(), items)))
    for side in (128, 224):
        for name, work in (
            ("threads", partial(load, items, side, cores())),
            ("processes", partial(load_in_processes, items, side, cores(), 60)),
        ):
            yield f"decoded_a_second_at_{side}_in_{name}", len(items) / best(work)


def nvimagecodec():
    if not (DEVICE == "cuda" and find_spec("nvidia") and find_spec("nvidia.nvimgcodec")):
        yield "skipped", "it needs a GPU, and the package"
        return
    from nvidia import nvimgcodec

    decoder, files = nvimgcodec.Decoder(), [i.read() for group in some_groups() for i in group]
    yield "decoded_a_second_before_scaling", len(files) / best(lambda: decoder.decode(files))


def least_operations(kernel, arguments):
    """Float operations that a kernel cannot avoid, for those that bytes do not bound."""
    if kernel in ("nearest_centre", "soft_assign"):
        return 3 * arguments[0].size * arguments[1].shape[1]
    if kernel in ("relaxed_cut", "simrank"):
        rounds = arguments[3] if kernel == "relaxed_cut" else arguments[2]
        return 24 * rounds * arguments[-1].size
    return {"slic_assign": 3 * 5 * 9, "gabor_energy": 2 * 30 * 11}.get(kernel, 0) * arguments[
        -1
    ].size


def stages(method):
    """Microseconds an image, each beside the floor that the ceilings give it."""
    limits = json.loads((SCRATCH / "limits.json").read_text())
    analyser, groups = Analyser(settings_of(method), DEVICE), pixels_of(some_groups(), method)
    backend, sizes = analyser.backend, np.array(list(map(len, groups)))
    batch = Batch(backend, backend.to_device(np.concatenate(groups)), sizes, sizes)
    yield "on_the_device_a_second", sizes.sum() / best(lambda: analyser.on_device(batch))
    yield "from_the_host_a_second", sizes.sum() / best(lambda: analyser.analyse(groups))
    spent, floors, parts = Counter(), Counter(), {"launch": backend, "on_device": analyser}
    if method == "semantic":
        parts |= dict.fromkeys(["backbone", "head", "decoder", "refiner"], analyser.method)

    def clocked(name, function, *arguments):
        if name == "launch":
            name, *rest = arguments
            moved = sum(getattr(each, "nbytes", 0) for each in (*rest[:2], rest[-1]))
            operations = least_operations(name, rest) / limits["float32_a_second"]
            floors[name] += max(moved / limits["bytes_a_second"], operations)
        elif name == "backbone":  # 21 million weights, for three quarters of 261 tokens
            floors[name] += len(arguments[0]) * 2 * 21e6 * 196 / limits["network_a_second"]
        result = []
        spent[name] += seconds(lambda: result.append(function(*arguments)))
        return result[0]

    # One pass times all levels, so the rows add up. Its waits make it a little slower.
    with ExitStack() as stack:
        for name, owner in parts.items():
            timer = partial(clocked, name, getattr(owner, name))
            stack.enter_context(mock.patch.object(owner, name, timer))
        whole = seconds(lambda: analyser.analyse(groups))
    on_device = spent.pop("on_device")
    spent.update({"array code": on_device - spent.total(), "host": whole - on_device})
    for name, total in spent.most_common():
        yield name, [round(1e6 * each / sizes.sum(), 2) for each in (total, floors[name])]


def job(method):
    summary = timed_run(SOURCE, method, *flags_of(method)).summary
    shutil.rmtree(SOURCE.with_suffix(".zarr"))
    for name in ("images", "images_per_second", "startup_seconds", "stage_seconds"):
        yield name, summary[name]


def results_on(device, method):
    groups = [sorted(group.iterdir()) for group in sorted((PHOTOS / "images").iterdir())]
    settings = settings_of(method).model_dump(include={"method", "model"}, exclude_defaults=True)
    found = [cd.detect(photos, device=device, **settings) for photos in groups]
    arrays = (values.tobytes() for result in found for values in result.arrays.values())
    return chain(*groups), found, hashlib.sha256(b"".join(arrays)).hexdigest()


def agreement():
    """Max-F on the device and on the CPU. The results' digest is kept for `repeat`."""
    from masks import max_f, truth_of

    problems = []
    for method in METHODS:
        photos, found, digest = results_on(DEVICE, method)
        (SCRATCH / f"{method}.digest").write_text(digest)
        if (PHOTOS / "masks").exists() and not (method == "semantic" and STAND_IN.exists()):
            truths = list(map(truth_of, photos))
            here, on_cpu = (
                max_f((255 * each + 0.5 for result in results for each in result.maps), truths)
                for results in (found, results_on("cpu", method)[1])
            )
            yield method, [here, on_cpu]
            if abs(here - on_cpu) > MAX_F_TOLERANCE:
                yield "problems", (problems := [*problems, f"{method}: max-F is off"])


def repeat():
    def problem(method):
        is_same = results_on(DEVICE, method)[2] == (SCRATCH / f"{method}.digest").read_text()
        return not is_same and "another process gave other bytes"

    yield from checked(selfcheck.check(method, partial(problem, method)) for method in METHODS)


def dense():
    """One task's block, from the host's arrays to the host's result, and on the device alone."""
    from cosal_dask.distances.nearest import VectorTable, distance_tiles
    from cosal_dask.search.update_tasks import dense_distances

    backend, count = load_backend(DEVICE), max(IMAGES, 2048)
    vectors = np.random.default_rng(0).integers(-20, 20, (count, 708), np.int8)
    rows, columns, table = {"vectors": vectors[:512]}, {"vectors": vectors}, VectorTable([vectors])
    for name, work in (
        ("pairs_a_second", lambda: dense_distances(backend, rows, columns, None)),
        ("left_on_the_device", lambda: list(distance_tiles(backend, table, vectors[:512]))),
    ):
        yield name, 512 * count / best(work)


def host():
    from idle_device import one_task, serial_microseconds

    photos = list(islice(cycle(sorted(PHOTOS.glob("images/*/*"))), 1000))
    source = link_groups(photos, SCRATCH / "few", mixed_sizes(min(IMAGES, 8000)))
    yield "images_a_second_with_an_idle_device", one_task(source, settings_of("cluster"))
    yield "serial_microseconds_an_image", serial_microseconds(source, "cluster")


def sanitizer(tool):
    if not (DEVICE == "cuda" and shutil.which("compute-sanitizer")):
        yield "skipped", "it needs a GPU, and compute-sanitizer"
        return
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1]
    done = timed([*command, sys.executable, __file__, SCRATCH, "kernels"])
    yield "summary", done.output.splitlines()[-1]


if __name__ == "__main__":
    found = {}
    for name, value in globals()[sys.argv[2]](*sys.argv[3:]):
        found[name] = value
        (SCRATCH / "found.json").write_text(json.dumps(found, default=float))
