"""A store that the first release wrote, which every later one must open."""

import json
import shutil

from cosal_dask import open_store
from cosal_dask.store.verification import verify
from tests.store.made_up import add
from tests.store.make_format_1 import FOLDER, observe


def test_it_reads_as_it_did_and_can_be_written_to(tmp_path):
    store = shutil.copytree(FOLDER / "store", tmp_path / "store")
    expected = json.loads((FOLDER / "expected.json").read_text())
    assert (len(expected["ids"]), expected["skipped"]) == (5, ["ants/empty.png"])
    assert observe(open_store(store)) == expected
    assert not verify(store).faults

    add(store, {"cats": 1}, overwrite=True)
    assert open_store(store).runs()[-1]["state"] == "finished"
    assert open_store(store).group_distances("ants").tolist() == expected["distances"]["ants"]
