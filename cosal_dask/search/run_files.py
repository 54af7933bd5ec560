"""Reranking a whole run file."""

import gzip
import os
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import unquote

import numpy as np

from cosal_dask.distances.descriptors import By
from cosal_dask.distances.robust import Metric
from cosal_dask.distances.vectors import Descriptors, Distances
from cosal_dask.errors import CosalError, UsageError
from cosal_dask.io.outputs import check_replaceable
from cosal_dask.io.sources.base import Item, Skipped
from cosal_dask.io.sources.choice import open_source
from cosal_dask.search.describe import describe_items, is_stored
from cosal_dask.search.ranking import Ranking
from cosal_dask.search.trec import TAG, Run, read_run, write_run
from cosal_dask.store import Store
from cosal_dask.store.walk import StoreLike, as_store

PathLike = str | os.PathLike[str]

_OUR_LINE = re.compile(rb"\S+ Q0 \S+ \d+ -?\d+\.\d{6} %b\n" % TAG.encode())


@dataclass
class Reranked:
    """Nothing is dropped from a run: what could not be reranked keeps its order."""

    queries: int = 0  # that were reranked
    unknown_queries: dict[str, str] = field(default_factory=dict)  # each with its cause
    unknown_images: list[str] = field(default_factory=list)  # they follow the known ones


def rerank_run(
    store: StoreLike,
    run_file: PathLike,
    output: PathLike,
    queries: PathLike | None = None,
    *,
    keep: float | None = None,
    metric: Metric | None = None,
    by: By = "object",
    progress: Callable[[int, int], object] | None = None,
) -> Reranked:
    """`rerank` each query of a run file in TREC's format.

    Parameters
    ----------
    store : Store, path or URL
    run_file, output : path
        The run to read, and the one to write. Only an earlier output of ours is replaced.
    queries : path, optional
        A folder or manifest of queries that are not in the store.
    keep, metric, by
        As for `rerank`.
    progress : function, optional
        Called with how many queries are done, and how many there are.

    Returns
    -------
    Reranked

    Examples
    --------
    >>> with open("engine.run", "w") as file:
    ...     print("dahlia/1.jpg Q0 dahlia/2.jpg 1 0.9 mine", file=file)
    >>> cd.rerank_run("out.zarr", "engine.run", "better.run").queries
    1
    """
    ranking = Ranking(keep, metric, by)
    run_file, output = Path(run_file), Path(output)
    if output.is_dir() or not output.parent.is_dir():
        raise UsageError(f"cannot write {output}: it must name a file in a folder that exists")
    run = read_run(run_file)
    if output.exists() and output.samefile(run_file):
        raise UsageError(f"the output would replace the run file {run_file}: give another name")
    check_replaceable(output, "run file", _is_our_run)
    store, done = as_store(store), Reranked()
    mentioned = list(dict.fromkeys(chain.from_iterable(run.values())))
    ids = _resolve(mentioned, lambda names: is_stored(store, names, ranking.by))
    done.unknown_images = [name for name in mentioned if name not in ids]
    if not ids:
        example = f"; its ids are like {store.read(store.groups[0], ['ids'], slice(1))['ids'][0]}"
        raise CosalError(
            f"{store.files.name} has none of the images in {run_file}, "
            f"such as {mentioned[0]}{example if len(store) else ''}"
        )
    describe = _describer(store, run, queries, ranking, done)

    def rankings() -> Iterator[tuple[str, Sequence[str], Distances]]:
        for number, (query, names) in enumerate(run.items(), 1):
            distances = np.full(len(names), np.inf, np.float32)
            if query not in done.unknown_queries:
                known = [i for i, name in enumerate(names) if name in ids]
                stored = [ids[names[i]] for i in known]
                distances[known] = ranking.distances(store, describe(query), stored)
                done.queries += 1
            order = np.argsort(distances, kind="stable")
            yield query, [names[i] for i in order.tolist()], distances[order]
            if progress:
                progress(number, len(run))

    write_run(output, rankings())
    return done


def _is_our_run(file: IO[bytes]) -> bool:
    is_packed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    text = gzip.GzipFile(fileobj=file) if is_packed else file
    try:
        return all(map(_OUR_LINE.fullmatch, iter(lambda: text.readline(2**16), b"")))
    except (OSError, EOFError, zlib.error):
        return False


def _describer(
    store: Store, run: Run, source: PathLike | None, ranking: Ranking, done: Reranked
) -> Callable[[str], Descriptors]:
    """A query's descriptors: from `source` if it is there, or else from the store."""
    new: dict[str, Descriptors] = {}
    items = _query_items(source, run) if source else {}
    if items:
        names = ranking.arrays(store)
        for id, found in describe_items(store, list(dict.fromkeys(items.values()))):
            if isinstance(found, Skipped):
                done.unknown_queries |= {q: found.cause for q in items if items[q].id == id}
            else:
                new[id] = {name: found[name] for name in names}
    stored = _resolve(
        [q for q in run if q not in items], lambda names: is_stored(store, names, ranking.by)
    )
    cause = f"in neither the store nor {source}" if source else "not in the store (see --queries)"
    done.unknown_queries |= {q: cause for q in run if q not in items and q not in stored}
    if len(done.unknown_queries) == len(run):
        query, cause = next(iter(done.unknown_queries.items()))
        raise CosalError(f"none of the {len(run):,} queries can be used; {query}: {cause}")
    return lambda q: new[items[q].id] if q in items else ranking.read(store, [stored[q]])


def _query_items(source: PathLike, queries: Iterable[str]) -> dict[str, Item]:
    """A query is named by its id there, or by that without its extension if no other shares it."""
    groups = open_source(source, grouped=False).groups()
    items = {item.id: item for group in groups for item in group.items}
    stems = {id: id.removesuffix(PurePosixPath(id).suffix) for id in items}
    uses = Counter(stems.values())
    items = {stem: items[id] for id, stem in stems.items() if uses[stem] == 1} | items
    found = _resolve(list(queries), lambda names: [name in items for name in names])
    return {query: items[id] for query, id in found.items()}


def _resolve(
    names: Sequence[str], exist: Callable[[Sequence[str]], Iterable[bool]]
) -> dict[str, str]:
    """The id that each name stands for: the first of its spellings that exists."""
    spellings: list[Callable[[str], str]] = [
        str,
        unquote,
        lambda name: unicodedata.normalize("NFC", unquote(name).replace("\\", "/")),
        lambda name: unicodedata.normalize("NFD", unquote(name).replace("\\", "/")),
    ]
    ids: dict[str, str] = {}
    for spell in spellings:
        names = [name for name in names if name not in ids]
        tried = list(map(spell, names))
        ids |= {name: id for name, id, ok in zip(names, tried, exist(tried), strict=True) if ok}
    return ids
