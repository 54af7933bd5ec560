"""The GPU path beside the machine's ceilings: each stage, its floor, and the whole job.

    python benchmarks/gpu.py DATA [--images 100000]

DATA holds icoseg; a few of its groups are enough. `--device cpu` runs the
same measurements without a GPU.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from unittest import mock

import numpy as np
from harness import COSAL, icoseg, link_groups, timed, timed_run, yardstick_rate

import cosal_dask as cd
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.io.loading import load
from cosal_dask.io.sources.choice import open_source
from cosal_dask.kernels import load_backend
from cosal_dask.saliency.batch import Batch

METHODS = ("cluster", "fused")
CORES = len(os.sched_getaffinity(0))


def seconds(backend, work):
    """How long `work` takes, the device's part included."""
    wait = backend.xp.cuda.Device().synchronize if backend.device == "cuda" else lambda: None
    wait()
    began = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - began


def best(backend, work):
    return min(seconds(backend, work) for _ in range(4))


def group_sizes(images):
    sizes = np.random.default_rng(0).integers(2, 41, images)
    return sizes[: np.searchsorted(sizes.cumsum(), images) + 1]


def ceilings(backend, photos, items):
    """Print the ceilings; return bytes and operations a second."""
    xp, host = backend.xp, np.ones(1 << 28, np.uint8)
    source, target, square = (
        backend.to_device(host),
        xp.ones(len(host), np.uint8),
        xp.ones((4096, 4096), np.float32),
    )
    bandwidth = 2 * host.nbytes / best(backend, lambda: xp.copyto(target, source))
    operations = 2 * len(square) ** 3 / best(backend, lambda: square @ square)
    print(f"memory {bandwidth / 1e9:.0f} GB/s, float32 {operations / 1e12:.2f} TFLOP/s")
    if backend.device == "cuda":
        upload = host.nbytes / best(backend, lambda: backend.to_device(host))
        print(f"upload {upload / 1e9:.1f} GB/s")
    paths = list(islice(cycle(photos), len(items)))
    with ThreadPoolExecutor(CORES) as pool:
        reading = best(backend, lambda: list(pool.map(Path.read_bytes, paths)))
    decoding = best(backend, lambda: load(items, 128, threads=CORES))
    read, decoded = len(items) / reading, len(items) / decoding
    print(f"{CORES} threads read {read:.0f} images/s, and decode {decoded:.0f}")
    if backend.device == "cuda" and find_spec("nvidia") and find_spec("nvidia.nvimgcodec"):
        from nvidia import nvimgcodec

        decoder, files = nvimgcodec.Decoder(), [path.read_bytes() for path in paths]
        rate = len(files) / best(backend, lambda: decoder.decode(files))
        print(f"nvImageCodec decodes {rate:.0f} images/s, from memory and before scaling")
    return bandwidth, operations


def least_operations(kernel, arguments):
    """Float operations that a kernel cannot avoid, for those that bytes do not bound."""
    if kernel in ("nearest_centre", "soft_assign"):
        return 3 * arguments[0].size * arguments[1].shape[1]
    if kernel == "slic_assign":
        return 3 * 5 * 9 * arguments[-1].size
    if kernel == "gabor_energy":
        return 2 * 30 * 11 * arguments[-1].size
    if kernel == "relaxed_cut":
        return 24 * arguments[3] * arguments[-1].size
    if kernel == "simrank":
        return 4 * 7 * arguments[2] * arguments[-1].size
    return 0


def stages(backend, method, pixels, sizes, bandwidth, operations):
    analyser, count = Analyser(cd.Settings(method=method), backend=backend), len(pixels)
    batch = Batch(backend, backend.to_device(pixels), sizes, sizes)
    resident = best(backend, lambda: analyser.on_device(batch))
    groups = np.split(pixels, sizes.cumsum()[:-1])
    from_host = best(backend, lambda: analyser.analyse(groups))

    spent, floors, nested = Counter(), Counter(), Counter()
    launch, on_device = backend.launch, analyser.on_device

    def timed_launch(kernel, *arguments):
        spent[kernel] += seconds(backend, lambda: launch(kernel, *arguments))
        moved = sum(getattr(a, "nbytes", 0) for a in (*arguments[:2], arguments[-1]))
        floors[kernel] += max(moved / bandwidth, least_operations(kernel, arguments) / operations)

    def timed_on_device(*arguments):
        arrays = {}
        nested["device"] += seconds(backend, lambda: arrays.update(on_device(*arguments)))
        return arrays

    # One pass times all three levels, so the rows add up. Its waits make it a little slower.
    with (
        mock.patch.object(backend, "launch", timed_launch),
        mock.patch.object(analyser, "on_device", timed_on_device),
    ):
        whole = seconds(backend, lambda: analyser.analyse(groups))
    print(f"\n| `{method}` stage | us an image | Floor |\n|---|---|---|")
    for kernel, total in spent.most_common():
        print(f"| {kernel} | {1e6 * total / count:.2f} | {1e6 * floors[kernel] / count:.2f} |")
    for name, total in (
        ("array code between kernels", nested["device"] - spent.total()),
        ("ordering and copies on the host", whole - nested["device"]),
    ):
        print(f"| {name} | {1e6 * total / count:.2f} | |")
    print(f"{count / resident:.0f} images/s on the device, {count / from_host:.0f} from the host")


def whole_job(data, source, device):
    yardstick = {method: yardstick_rate(data, method, 3) for method in ("cluster", "simrank")}
    yardstick["fused"] = 1 / sum(1 / rate for rate in yardstick.values())
    print(
        "\n| Method | Device | Images/s | Start-up, s | Yardsticks | Seconds by stage |\n"
        + "|---" * 6
        + "|"
    )
    for method in METHODS:
        for name in dict.fromkeys([device, "cpu"]):
            run = timed_run(source, method, "--device", name).summary
            rate, by_stage = run["images_per_second"], run["stage_seconds"]
            split = ", ".join(f"{stage} {value:.1f}" for stage, value in by_stage.items())
            figures = f"{rate:.0f} | {run['startup_seconds']:.1f} | {rate / yardstick[method]:.0f}"
            print(f"| {method} | {name} | {figures} | {split} |")


def agreement(data, scratch, device):
    for method in METHODS:
        stores = [scratch / f"{method}-{index}.zarr" for index in range(3)]
        for store, name in zip(stores, (device, device, "cpu"), strict=True):
            timed([*COSAL, "run", data / "images", store, "--method", method, "--device", name])
        first, second = (cd.open_store(store).to_xarray() for store in stores[:2])
        here, on_cpu = (cd.evaluate(store, data / "masks").overall["max_f"] for store in stores[1:])
        same = first.equals(second)
        print(f"{method}: max-F {here:.4f}, CPU {on_cpu:.4f}; same bytes twice: {same}")


def sanitize():
    if not shutil.which("compute-sanitizer"):
        print("compute-sanitizer is not installed, so it did not run")
        return
    code = (
        "from cosal_dask import kernels; from cosal_dask.analysis import selfcheck; "
        "list(selfcheck.check_kernels(kernels.load_backend('cuda')))"
    )
    for tool in ("memcheck", "racecheck", "synccheck"):
        run = timed(["compute-sanitizer", "--tool", tool, sys.executable, "-c", code])
        print(f"{tool}: {run.output.splitlines()[-1]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()
    backend, (photos, _) = load_backend(arguments.device), icoseg(arguments.data)
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        source = link_groups(photos, Path(scratch, "source"), group_sizes(arguments.images))
        groups = list(islice(open_source(source).groups(), 200 if backend.device == "cuda" else 4))
        items = [item for group in groups for item in group.items]
        limits = ceilings(backend, photos, items)
        pixels, sizes = load(items, 128, CORES).pixels, np.array([len(g.items) for g in groups])
        for method in METHODS:
            stages(backend, method, pixels, sizes, *limits)
        whole_job(arguments.data, source, arguments.device)
        agreement(arguments.data / "icoseg", Path(scratch), arguments.device)
    if backend.device == "cuda":
        sanitize()
