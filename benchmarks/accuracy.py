"""Score every method on every labelled set, and rewrite the table in docs/evaluation.md.

    python benchmarks/accuracy.py DATA [--methods fused semantic]

DATA holds <set>/images/<group>/ and <set>/masks/<group>/. Rows of other methods are kept.
"""

import argparse
import tempfile
from pathlib import Path

import cosal_dask as cd
from cosal_dask.evaluation import evaluate
from cosal_dask.export import export
from cosal_dask.saliency.registry import METHODS

DOCS = Path(__file__).parents[1] / "docs" / "evaluation.md"
START, END = "<!-- accuracy table -->\n", "<!-- end of accuracy table -->\n"
HEADER = (
    "| Set | Method | max-F | S-measure | Mask IoU | Pixel accuracy | The paper's |\n"
    "|---|---|---|---|---|---|---|\n"
)
SETS = ("icoseg", "msrc", "voc")
ORDER = list(dict.fromkeys(["single", "cluster", "simrank", "fused", *METHODS]))
# Fu, Cao and Tu (2013): the text on Fig. 6(c), and Table I.
PAPERS = {
    ("icoseg", "single"): "F 0.699",
    ("icoseg", "cluster"): "F 0.732",
    ("msrc", "cluster"): "accuracy 83.55%",
}


def score(data, name, method):
    with tempfile.TemporaryDirectory() as scratch:
        store, snapped = Path(scratch, "store.zarr"), Path(scratch, "masks")
        cd.run(data / name / "images", store, method=method)
        export(store, snapped, "masks")
        maps, masks = (evaluate(results, data / name / "masks") for results in (store, snapped))
    if problems := maps.problems + masks.problems:
        raise SystemExit(f"{name} was not scored whole: {problems[0]}")
    cells = [f"{maps.overall[key]:.3f}" for key in ("max_f", "s_measure")]
    cells += [f"{masks.overall['iou']:.3f}", f"{masks.overall['pixel_accuracy']:.1%}"]
    return f"| {name} | `{method}` | {' | '.join(cells)} | {PAPERS.get((name, method), '')} |\n"


def replace_row(name, method, row):
    before, rest = DOCS.read_text(encoding="utf-8").split(START)
    table, after = rest.split(END)
    rows = {}
    for line in table.splitlines(keepends=True)[2:]:
        rows[tuple(cell.strip(" `") for cell in line.split("|")[1:3])] = line
    rows[name, method] = row
    table = "".join(rows.get((s, m), "") for s in SETS for m in ORDER)
    DOCS.write_text(before + START + HEADER + table + END + after, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=ORDER)
    arguments = parser.parse_args()
    for method in arguments.methods:
        for name in SETS:
            row = score(arguments.data, name, method)
            print(row, end="", flush=True)
            replace_row(name, method, row)
