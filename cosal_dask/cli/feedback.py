"""What the commands that work without a cluster print on stderr."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

    from cosal_dask.export import Exported

_MOST_NAMED = 20


def progress_bar(total: int | None) -> "tqdm[NoReturn]":
    """Shown only on a terminal, and only if the work takes a while."""
    from tqdm import tqdm

    return tqdm(total=total, unit=" images", disable=None, leave=False, delay=0.5)


def one_line(text: str) -> str:
    """A file's name must not move the cursor or start a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def report_export(done: "Exported", what: str, folder: str) -> int:
    """Say what was written and what was not, and return the exit status."""
    from cosal_dask.io.urls import redact

    status = name_left_out(list(done.skipped.items()))
    empty = f"; {done.empty:,} show no object" if done.empty else ""
    same = f"; {done.unchanged:,} were up to date" if done.unchanged else ""
    where = redact(folder)
    print(f"Wrote the {what} of {done.written:,} images to {where}{same}{empty}", file=sys.stderr)
    for name in done.left_over[:_MOST_NAMED]:
        print(one_line(f"left over: {name}"), file=sys.stderr)
    if done.left_over:
        kept = f"{len(done.left_over):,} older files, of images that are not in the store"
        print(f"{where} still holds {kept}; a new folder would not", file=sys.stderr)
    return status


def name_left_out(causes: Sequence[tuple[str, str]]) -> int:
    """Print each id with its cause, and return the exit status."""
    for id, cause in causes:
        print(one_line(f"left out {id}: {cause}"), file=sys.stderr)
    return 3 if causes else 0


@contextmanager
def counting(unit: str) -> Iterator[Callable[[int, int], None]]:
    """A bar for work that reports how much is done, and of how much."""
    with progress_bar(None) as bar:
        bar.unit = f" {unit}"

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show
