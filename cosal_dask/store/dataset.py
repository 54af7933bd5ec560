"""A store as one lazy xarray Dataset."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array
import numpy as np
import xarray
from numpy.typing import NDArray

from cosal_dask.store.blocks import Block, gather, image_arrays, row_numbers
from cosal_dask.store.files import Files
from cosal_dask.store.parts import open_part
from cosal_dask.store.zarr.metadata import Json
from cosal_dask.store.zarr.shards import as_text

CHUNK_IMAGES = 1024


def to_dataset(
    files: Files, blocks: Sequence[Block], block_ids: Sequence[NDArray[Any]], attributes: Json
) -> xarray.Dataset:
    if not blocks:
        return xarray.Dataset(attrs=attributes)
    ids = np.concatenate(block_ids)
    groups = np.concatenate([np.repeat(as_text(block.groups), block.counts) for block in blocks])
    parts = np.repeat([block.part for block in blocks], [len(block) for block in blocks])
    rows = np.concatenate([row_numbers(block.starts, block.counts) for block in blocks])
    keys = list(zip(ids, groups, strict=True))
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
    places = dask.array.from_array(np.stack([parts, rows], 1)[order], chunks=(CHUNK_IMAGES, 2))

    variables = {}
    for name, array in image_arrays(open_part(files, blocks[0].part)).items():
        if name != "ids":
            lazy = places.map_blocks(
                partial(_read, files.location, name),
                drop_axis=1,
                new_axis=list(range(1, len(array.shape))),
                chunks=(places.chunks[0], *array.shape[1:]),
                meta=np.empty((0,) * len(array.shape), array.dtype),
            )
            variables[name] = (array.dimensions, lazy)
    coordinates = {"id": ("image", ids[order]), "group": ("image", groups[order])}
    return xarray.Dataset(variables, coordinates, attributes).set_xindex("id")


def _read(location: str, name: str, places: NDArray[np.int64]) -> NDArray[Any]:
    opener = partial(open_part, Files(location))
    return gather(opener, places[:, 0], places[:, 1], [name])[name]
