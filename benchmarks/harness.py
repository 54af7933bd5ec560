"""What the speed benchmarks share: collections of copies, the yardstick, and timed commands."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil

COSAL = [sys.executable, "-m", "cosal_dask"]


@dataclass
class Timed:
    seconds: float
    output: str
    peak_bytes: int  # of its largest process

    @property
    def summary(self):
        return json.loads(self.output)


def timed(command, cores=None, watch_memory=False, folder=None):
    """Run a command to its end, on the first `cores` cores and with `folder`'s code if given."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=folder,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    while True:
        try:
            output, errors = process.communicate(timeout=0.25 if watch_memory else None)
            break
        except subprocess.TimeoutExpired:
            with suppress(psutil.Error, OSError, TypeError):
                for member in (process, *process.children(recursive=True)):
                    status = Path(f"/proc/{member.pid}/status").read_text()
                    peak = max(peak, 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1]))
    if process.wait():
        raise SystemExit(f"{command} failed:\n{output}{errors}")
    return Timed(time.perf_counter() - began, output, peak)


def timed_run(source, method, *flags, **options):
    """`cosal run` into a new store beside the source."""
    store = source.with_suffix(".zarr")
    shutil.rmtree(store, ignore_errors=True)
    return timed([*COSAL, "run", source, store, "--method", method, "--json", *flags], **options)


def yardstick_rate(data, method, groups=None):
    script, images = Path(__file__).with_name("yardstick.py"), data / "icoseg/images"
    limit = ["--groups", groups] if groups else []
    output = timed([sys.executable, script, method, images, *limit], cores=1).output
    count, seconds = re.match(r"(\d+) images in ([\d.]+) s", output).groups()
    return int(count) / float(seconds)


def link_groups(photos, folder, sizes):
    """Groups of the given sizes that go round `photos`, as links."""
    supply = cycle(photos)
    for group, size in enumerate(sizes):
        (folder / f"{group:06}").mkdir(parents=True)
        for index in range(size):
            photo = next(supply)
            (folder / f"{group:06}" / f"image-{index}-a{photo.suffix}").symlink_to(photo.resolve())
    return folder


def icoseg(data):
    """Its photos, group by group, and the sizes of its groups."""
    groups = [sorted(group.iterdir()) for group in sorted((data / "icoseg/images").iterdir())]
    return [photo for group in groups for photo in group], [len(group) for group in groups]


def mixed_sizes(images):
    """Of groups of 2 to 40, which hold about so many images in all."""
    sizes = np.random.default_rng(0).integers(2, 41, images)
    return sizes[: np.searchsorted(sizes.cumsum(), images) + 1]
