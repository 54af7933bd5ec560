"""Shards against a folder, reading from S3, checking a manifest there, and exports on workers.

    python benchmarks/sources.py DATA [--only PART ...] [--weed PROGRAM] [--images 10000]

PROGRAM is SeaweedFS's `weed`, which `s3` needs. It is started on loopback. Linux only.
"""

import argparse
import os
import shutil
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import servers
import webdataset
from harness import COSAL, icoseg, link_groups, timed, timed_run

from cosal_dask.host.threads import thread_each
from cosal_dask.io import filesystem
from cosal_dask.io.sources.choice import open_source

BUCKET = f"s3://{servers.BUCKET}"


def collection(options):
    """A folder, and its images in one tar and one Parquet file, in which groups are scattered."""
    photos, groups = icoseg(options.data)
    sizes = groups * -(-options.images // len(photos))
    folder = link_groups(
        photos,
        options.scratch / "folder",
        sizes[: np.searchsorted(np.cumsum(sizes), options.images) + 1],
    )
    files = list(np.random.default_rng(0).permutation(sorted(folder.glob("*/*"))))
    keys, labels = [f"{n:07}" for n in range(len(files))], [file.parent.name for file in files]
    # Copies must differ, or Parquet would keep each photo once.
    contents = [file.read_bytes() + key.encode() for file, key in zip(files, keys, strict=True)]
    with webdataset.TarWriter(str(options.scratch / "shard.tar")) as writer:
        for key, label, content in zip(keys, labels, contents, strict=True):
            writer.write(
                {"__key__": key, "jpg": content, "json": {"label": label}, "txt": "A photo"}
            )
    table = pa.table({"key": keys, "label": labels, "jpg": contents})
    pyarrow.parquet.write_table(table, options.scratch / "shard.parquet", row_group_size=100)
    return folder, len(files)


def shards(options):
    folder, count = collection(options)
    sources = folder, options.scratch / "shard.tar", options.scratch / "shard.parquet"
    seconds = [timed_run(source, "cluster", "--workers=1", cores=1).seconds for source in sources]
    for source, own in zip(sources, seconds, strict=True):
        print(f"{source.name}: {count / own:.0f} images/s, {seconds[0] / own:.0%} of the folder's")


def s3(options):
    (folder, count), system = collection(options), filesystem.OBJECTS
    with servers.seaweedfs(options.weed, options.scratch / "server") as port:
        filesystem.absolute(BUCKET)
        rows = [f"{BUCKET}/many/{n // 10:06}/{n % 10}.jpg,{n // 10}" for n in range(options.rows)]
        files = [*options.scratch.glob("shard.*"), *folder.glob("*/*")]
        urls = [f"{BUCKET}/{file.relative_to(options.scratch)}" for file in files]
        uploads = [*zip(urls, files, strict=True), *((row.split(",")[0], None) for row in rows)]

        def upload(pair):
            system.write({pair[0]: pair[1].read_bytes() if pair[1] else b""})

        assert not any(system.retry.each(upload, uploads, 8))
        (manifest := options.scratch / "many.csv").write_text("\n".join(["path,group", *rows]))
        for latency in (0, 0.03):
            with servers.delayed(port, latency) if latency else nullcontext(port) as own:
                servers.use(own)
                print(f"With {1000 * latency:.0f} ms of added latency")
                through(options, count, manifest)


def through(options, count, manifest):
    items = [item for group in open_source(f"{BUCKET}/folder").groups() for item in group.items]
    began = time.process_time()
    thread_each(lambda item: len(item.read()), items, filesystem.OBJECTS.threads // 2)
    print(f"  reading: {1000 * (time.process_time() - began) / count:.2f} ms of CPU an image")
    began = time.perf_counter()
    versions = {
        item.version[:2] for group in open_source(manifest).groups() for item in group.items
    }
    seconds = time.perf_counter() - began
    assert versions == {"0-"}
    print(f"  a manifest of {options.rows:,} rows: {seconds:.1f} s")
    first = None
    for name in ("folder", "shard.tar", "shard.parquet"):
        shutil.rmtree(store := options.scratch / "out.zarr", ignore_errors=True)
        seconds = timed(
            [*COSAL, "run", f"{BUCKET}/{name}", store, "--method=cluster", "--workers=1"], 1
        ).seconds
        first = first or seconds
        print(f"  {name}: {count / seconds:.0f} images/s, {first / seconds:.0%} of the folder's")


def exports(options):
    folder, count = collection(options)
    timed_run(folder, "fused")
    command, seconds = [*COSAL, "export", folder.with_suffix(".zarr")], []
    for what in ("maps", "masks", "coco", "yolo"):
        done = timed([*command, options.scratch / what, "--what", what], watch_memory=True)
        print(f"{what}: {done.seconds:.1f} s, {done.peak_bytes / 1e6:.0f} MB")
    for workers in (1, 2):
        cutouts = [
            *command,
            options.scratch / str(workers),
            "--what=cutouts",
            f"--workers={workers}",
        ]
        seconds.append(timed(cutouts, min(workers, os.cpu_count())).seconds)
    print(f"{count:,} cutouts: one worker {seconds[0]:.1f} s, two {seconds[0] / seconds[1]:.2f}x")
    print(f"with nothing to do: {timed(cutouts).seconds:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shards, s3, exports)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--weed", default="weed")
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the manifest on S3")
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            options.scratch = Path(scratch)
            parts[name](options)
