"""Speed and memory of the main job on a CPU, beside the yardstick. Linux only.

    python benchmarks/speed.py DATA [--only core workers memory latency]

DATA holds icoseg.
"""

import argparse
import tempfile
import timeit
from pathlib import Path
from statistics import median

from harness import COSAL, icoseg, link_groups, timed, timed_run, yardstick_rate
from PIL import Image

import cosal_dask as cd

COPIES = 10


def copies_of_icoseg(data, scratch):
    photos, sizes = icoseg(data)
    return link_groups(photos, scratch / "copies", sizes * COPIES), COPIES * len(photos)


def core(data, scratch):
    source, count = copies_of_icoseg(data, scratch)
    cluster, simrank = (yardstick_rate(data, method) for method in ("cluster", "simrank"))
    print(f"yardstick: cluster {cluster:.1f} images/s, simrank {simrank:.1f}")
    for method, baseline in (("cluster", cluster), ("fused", 1 / (1 / cluster + 1 / simrank))):
        rate = count / timed_run(source, method, "--workers", 1, cores=1).seconds
        print(f"{method}, whole command on one core: {rate:.0f} images/s, {rate / baseline:.1f}x")


def workers(data, scratch):
    source, _ = copies_of_icoseg(data, scratch)
    for method in ("cluster", "fused"):
        runs = [timed_run(source, method, "--workers", n, cores=2).summary for n in (1, 2)]
        one, two = (run["images_per_second"] for run in runs)
        print(f"{method}, start-up apart: {one:.0f} and {two:.0f} images/s, {two / one:.2f}x")


def memory(data, scratch):
    photos, _ = icoseg(data)
    large = [scratch / f"{index}.jpg" for index in range(20)]
    for photo, target in zip(photos, large, strict=False):
        Image.open(photo).resize((4000, 3000)).save(target, quality=92)
    for name, source in (
        ("12 MP photos", link_groups(large, scratch / "large", [20] * 10)),
        ("a group of 1,000", link_groups(photos, scratch / "big", [1000])),
        ("a group of 10,000", link_groups(photos, scratch / "huge", [10_000])),
    ):
        run = timed_run(source, "fused", "--workers", 1, watch_memory=True)
        rate = run.summary["images_per_second"]
        print(f"fused, {name}: largest process {run.peak_bytes / 1e6:.0f} MB, {rate:.0f} images/s")


def latency(data, scratch):
    photos, _ = icoseg(data)

    def detect_pair():
        result = cd.detect(photos[:2], "fused")
        return result.maps, result.masks, result.distances

    seconds = median(timeit.repeat(detect_pair, number=1, repeat=31))
    print(f"detect on two files: {1000 * seconds:.0f} ms")
    print(f"cosal --help: {median(timed([*COSAL, '--help']).seconds for _ in range(5)):.2f} s")
    source = link_groups(photos, scratch / "ten", [10])
    print(f"ten photos: {median(timed_run(source, 'fused').seconds for _ in range(3)):.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (core, workers, memory, latency)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    cd.detect(icoseg(arguments.data)[0][:2], "fused")  # compiles the kernels if need be
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.data, Path(scratch))
