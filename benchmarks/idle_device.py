"""A GPU worker's task with a device that does nothing: what the host alone can feed.

    python benchmarks/idle_device.py PHOTOS [--method cluster] [--images 4000]

Cores share out all the work but that which holds the worker's global lock. If py-spy is
installed, it measures that serial part, with the task on one thread.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from harness import link_groups, mixed_sizes

import cosal_dask as cd
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.host.threads import Stage
from cosal_dask.io.loading import load
from cosal_dask.io.sources.choice import open_source
from cosal_dask.pipeline.tasks import RunSpec, divide
from cosal_dask.pipeline.worker import part, process

SAMPLES_A_SECOND = 400


def idle_analyser(settings, items):
    """It hands back real results, found once, so that compressing them costs what it should."""
    analyser = Analyser(settings)
    (found,) = analyser.analyse([load(items[:8], settings.side).pixels])
    count = part.BATCH_IMAGES["cuda"]
    ready = {name: np.resize(rows, (count, *rows.shape[1:])) for name, rows in found.items()}
    analyser.on_device = lambda batch, _: {
        n: rows[: len(batch.images)] for n, rows in ready.items()
    }
    return analyser


def one_task(source, settings, threads=None):
    """Images a second."""
    groups = list(open_source(source).groups())
    pieces = [piece for group in groups for *_, piece in divide(group, 0)]
    analyser = idle_analyser(settings, [item for group in groups[:8] for item in group.items])
    analyser.backend = type(analyser.backend)()
    analyser.backend.batch_bytes = 8 << 30
    with (
        tempfile.TemporaryDirectory() as store,
        mock.patch.object(process, "analyser_of", lambda _: analyser),
        mock.patch.object(process, "check_store"),
        mock.patch.object(process, "decoding_cores", lambda _: threads or process.cores()),
        mock.patch.object(part, "Stage", lambda _: Stage(threads != 1)),
    ):
        spec = RunSpec(store, 1, "", settings, "", 600, "", ("", 0), device="cuda")
        part.compute_part(spec, pieces[:2], False)
        receipt = measured_task(spec, pieces)
    return receipt.images_tried / receipt.seconds


def measured_task(spec, pieces):
    return part.compute_part(spec, pieces, False)


def serial_microseconds(source, method):
    """For each image, or None without py-spy."""
    if not shutil.which("py-spy"):
        return None
    with tempfile.NamedTemporaryFile("r") as stacks:
        spy = ["py-spy", "record", "--gil", "-f", "raw", "-r", str(SAMPLES_A_SECOND)]
        task = [sys.executable, __file__, source, "--method", method, "--one-thread"]
        subprocess.run([*spy, "-o", stacks.name, "--", *task], check=True, capture_output=True)
        text = Path(stacks.name).read_text()
    samples = re.findall(r"^.*(?:measured_task|decoders\.py).* (\d+)$", text, re.MULTILINE)
    return 1e6 * sum(map(int, samples)) / SAMPLES_A_SECOND / len(list(source.glob("*/*")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of groups of JPEG files")
    parser.add_argument("--method", default="cluster")
    parser.add_argument("--images", type=int, default=4000)
    parser.add_argument("--one-thread", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    settings = cd.Settings(method=options.method)
    if options.one_thread:
        one_task(options.photos, settings, 1)
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        photos = sorted(options.photos.glob("*/*"))
        source = link_groups(photos, Path(scratch), mixed_sizes(options.images))
        print(f"{one_task(source, settings):.0f} images/s")
        print(f"serial: {serial_microseconds(source, options.method)} microseconds an image")
