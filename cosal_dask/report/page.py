"""One self-contained HTML page about a store."""

import os
from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from itertools import accumulate
from pathlib import Path
from typing import IO

import jinja2

from cosal_dask import __version__
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.evaluation.metrics import LABELS, Floats
from cosal_dask.evaluation.scoring import Evaluation, evaluate
from cosal_dask.host.threads import thread_map
from cosal_dask.io.outputs import check_replaceable, replacing
from cosal_dask.io.sources.base import Source
from cosal_dask.io.sources.choice import SourceLike
from cosal_dask.report import gallery
from cosal_dask.report.findings import KINDS, examine
from cosal_dask.store.walk import StoreLike, as_store, source_of, spread

MAX_LISTED = 200

_NEIGHBOUR_QUERIES = 8
_MAX_TEXT = 160


@dataclass(frozen=True)
class Report:
    """What the page says about its own limits, and the scores if there were masks."""

    notes: list[str]
    scores: Evaluation | None


def write_report(
    store: StoreLike,
    file: str | os.PathLike[str],
    *,
    masks: str | os.PathLike[str] | None = None,
    source: SourceLike | None = None,
) -> Report:
    """Show what is wrong in a store, and some of its groups; with true `masks`, its scores too."""
    path = Path(file)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"a report's name must end with .html, which {file} does not")
    check_replaceable(path, "report", _is_our_report)
    store, notes = as_store(store), []
    images: Source | None = None
    try:
        images = source_of(store, source)
    except CosalError as error:
        if source is not None:
            raise
        notes.append(f"Photos are not shown: {error}.")

    sizes = store.group_sizes
    names, most = gallery.choose_groups(sizes)
    curves_of = frozenset(names[: gallery.MAX_GROUPS])
    scores = evaluate(store, masks, curves_of=curves_of) if masks else None
    findings = examine(store)
    notes += [f"{findings.note}."] * bool(findings.note)
    starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))

    def draw(name: str) -> gallery.Panel:
        start, step = starts[name], -(-sizes[name] // most)
        rows = list(map(findings.row, range(start, start + sizes[name], step)))
        return gallery.draw_group(store, images, rows, sizes[name], step)

    panels = list(thread_map(draw, names))
    worst = list(
        thread_map(partial(gallery.draw_finding, store, images), map(findings.row, findings.worst))
    )
    cards = [card for panel in panels for card in panel.cards]
    if len(cards) < len(store):
        notes.append(
            f"The groups below are a sample: {len(cards):,} of {len(store):,} images, "
            f"from {len(panels):,} of {len(sizes):,} groups."
        )
    if images and (unread := sum(not card.photo_width for card in cards)):
        notes.append(
            f"{unread:,} of the photos can no longer be read from the source, or have changed."
        )
    queries = [cards[at] for at in spread(len(cards), _NEIGHBOUR_QUERIES)]
    neighbours = list(thread_map(lambda c: gallery.draw_neighbours(store, images, c), queries))

    page = _template().render(
        version=__version__,
        store=store,
        name=store.files.name.rstrip("/").rpartition("/")[2],
        runs=store.runs(last=5)[::-1],
        notes=notes,
        panels=panels,
        findings=findings,
        kinds=KINDS,
        worst=worst,
        hints=[hint.as_row() for hint in store.hints],
        style=Path(__file__).with_name("page.css").read_text(encoding="utf-8"),
        script=Path(__file__).with_name("page.js").read_text(encoding="utf-8"),
        neighbours=[hits for _, hits in neighbours if len(hits) > 1],
        neighbours_are_global=all(is_global for is_global, _ in neighbours),
        skipped=[skip for skips in store.skipped.values() for skip in skips],
        scores=scores,
        labels=LABELS,
        max_listed=MAX_LISTED,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as output:
        output.write(page.encode(errors="replace"))
    return Report(notes, scores)


def _is_our_report(file: IO[bytes]) -> bool:
    head = file.read(2**12)
    return head.startswith(b"<!doctype html>") and b": co-saliency report</title>\n<style>" in head


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count_of": lambda number: f"{number:,.0f}",
        "fixed": lambda number, digits=2: f"{number:.{digits}f}",
        "short": _shorten,
        "within": lambda id, group: _shorten(id.removeprefix(f"{group}/")),
        "date": lambda time: datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "points": _points,
        "digest": lambda text: "sha256-" + b64encode(sha256(text.encode()).digest()).decode(),
    }
    return environment.get_template("page.html")


def _shorten(text: str) -> str:
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]}…{text[-half:]}"


def _points(curve: tuple[Floats, Floats]) -> str:
    """A precision-recall curve on a square of 300, whose y runs down."""
    pairs = zip(*curve, strict=True)
    return " ".join(
        f"{300 * recall:.1f},{300 * (1 - precision):.1f}" for precision, recall in pairs
    )
