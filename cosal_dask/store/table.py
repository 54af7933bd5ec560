"""A row for each image in each group, from the few numbers that the workers stored."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cosal_dask.analysis.facts import FACTS, NAMES
from cosal_dask.distances.nearest import NONE
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.io.outputs import check_replaceable, replacing
from cosal_dask.store.blocks import Block
from cosal_dask.store.derived.catalogue import VectorRows
from cosal_dask.store.suggestions import MOST_SEARCHED, suggest

if TYPE_CHECKING:
    from cosal_dask.store import Store

SUSPECT = 0.9  # a presence under which an image is compared with the other groups
NOTE = b"note"  # in the schema's metadata: why there are no suggestions
_FORMULA = r"^('*[=+\-@\t\r])"


def make_table(store: "Store") -> Any:
    has_facts, blocks = FACTS in store.arrays, store.blocks()

    def read(block: Block) -> tuple[Any, Any]:
        found = block.read(["ids", FACTS] if has_facts else ["ids", "sizes", "presence"])
        if not has_facts:
            found[FACTS] = np.full((len(block), len(NAMES)), np.nan, np.float32)
            found[FACTS][:, :3] = np.c_[found["sizes"][:, ::-1], found["presence"]]
        return pa.array(found["ids"], pa.string()), found[FACTS]

    parts = store.files.each(read, blocks)
    ids = pa.chunked_array([own for own, _ in parts], pa.string())
    facts = np.concatenate([np.empty((0, len(NAMES)), np.float32), *(own for _, own in parts)])
    numbers = {group: number for number, group in enumerate(store.groups)}
    listed = [numbers[group] for block in blocks for group in block.groups]
    counts = np.concatenate([np.empty(0, int), *(block.counts for block in blocks)])
    groups, names = np.repeat(listed, counts).astype(np.int32), pa.array(store.groups, pa.string())

    columns = {"id": ids, "group": names.take(groups)}
    for name, values in zip(NAMES, facts.T, strict=True):
        is_null = np.isnan(values) | (name.startswith("box") & (facts[:, NAMES.index("area")] == 0))
        kind = np.float32 if name in ("presence", "quality") else np.int32
        columns[name] = pa.array(np.nan_to_num(values).astype(kind), mask=is_null)
    suggested, note = _suggested(store, ids, groups, facts[:, NAMES.index("presence")])
    columns["suggested_group"] = names.take(pa.array(suggested, mask=suggested == NONE))
    table = pa.table(columns, metadata={NOTE: note} if note else None)
    return table.sort_by([("group", "ascending"), ("id", "ascending")])


def _suggested(store: "Store", ids: Any, groups: Any, presence: Any) -> tuple[Any, str]:
    # The methods that go by colour are right only about the clearest cases.
    limit = SUSPECT if store.settings.record.empties_masks else 0.5
    suggested, suspects = np.full(len(ids), NONE, np.int32), np.flatnonzero(presence < limit)
    if not len(suspects) or len(store.groups) < 2 or not {FACTS, "vectors"} <= store.arrays.keys():
        return suggested, ""

    def find(vector_rows: VectorRows) -> Any:
        rows = np.concatenate([vector_rows.rows_of(chunk.to_pylist()) for chunk in ids.chunks])
        return suggest(vector_rows, rows, groups, suspects)

    if not store.catalogue.is_saved() and len(store) > MOST_SEARCHED:
        return suggested, "No groups are suggested: so large a store needs `cosal distances` first"
    suggested[suspects] = store.read_catalogue(find, None)
    return suggested, ""


def write_table(table: Any, path: Path) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    with replacing(path) as file:
        if path.suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, file)
            return
        for number, field in enumerate(table.schema):
            if field.type == pa.string():  # or a spreadsheet would run it
                guarded = pc.replace_substring_regex(table[number], _FORMULA, r"'\1")
                table = table.set_column(number, field, guarded)
        pyarrow.csv.write_csv(table, file)


def check_table_path(path: Path) -> None:
    def is_ours(file: Any) -> bool:
        if path.suffix.lower() == ".csv":
            return bool(re.search(rb'^\W*id","group".*"suggested_group"\s*$', file.readline(999)))
        import pyarrow.parquet

        try:
            return bool(pyarrow.parquet.read_schema(file).names[2:] == [*NAMES, "suggested_group"])
        except pa.ArrowException:
            return False

    if path.suffix.lower() not in (".csv", ".parquet"):
        raise UsageError(f"a table's name must end with .csv or .parquet, which {path} does not")
    if not path.parent.is_dir():
        raise CosalError(f"cannot write {path}: no such folder")
    check_replaceable(path, "table", is_ours)
