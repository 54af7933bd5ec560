"""How `format-1/` was made. Once released, it is never made again: later releases must open it.

    python -m tests.store.make_format_1

For a new format, copy this script and keep the old store.
"""

import json
import shutil
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import cosal_dask as cd
from cosal_dask.search.update import update_distances
from tests.pipeline.photos import add_photo, make_photos

FOLDER = Path(__file__).with_name("format-1")


def observe(store):
    """What must never change. Nothing here is computed anew, so it holds on every machine."""
    arrays = {group: store.read(group) for group in store.groups}
    return {
        "ids": store.ids,
        "method": store.settings.method,
        "source": store.source,
        "skipped": [skip.id for skips in store.skipped.values() for skip in skips],
        "runs": [run["state"] for run in store.runs()],
        "sizes": [list(store.map(id).shape) for id in store.ids],
        "checksums": {
            f"{group}/{name}": zlib.crc32(values.tobytes())
            for group, own in arrays.items()
            for name, values in own.items()
            if name != "ids"
        },
        "distances": {group: store.group_distances(group).tolist() for group in store.groups},
        "dense": store.dense_distances().tolist(),
        "neighbours": [list(hit) for hit in store.neighbours(store.ids[0], 3, context=False)],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, patch("socket.gethostname", lambda: "host"):
        photos = make_photos(Path(scratch, "photos"), {"ants": 2, "bees é": 2})
        store = Path(scratch, "store")
        (photos / "ants/empty.png").touch()
        cd.run(photos, store, "fused", workers=1)
        # A run that stops early leaves a replaced group in the log, ahead of the saved index.
        add_photo(photos / "bees é/new.png")
        stop = patch("cosal_dask.pipeline.run.settle", side_effect=KeyboardInterrupt)
        with stop, suppress(KeyboardInterrupt):
            cd.run(photos, store, "fused", workers=1)
        update_distances(store, dense=True)
        for record in store.rglob("zarr.json"):
            record.write_text(record.read_text().replace(scratch, "/data"))
        shutil.copytree(store, FOLDER / "store")
    expected = observe(cd.open_store(FOLDER / "store"))
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
