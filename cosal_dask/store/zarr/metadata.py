"""The `zarr.json` of groups and arrays. The `zarr` library says what goes into them."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from numpy.typing import DTypeLike

from cosal_dask.errors import CosalError
from cosal_dask.store.files import Files

Json = dict[str, Any]

METADATA = "zarr.json"


class DamagedError(CosalError):
    """A file of the store is missing, or is not what was written."""

    def __init__(self, files: Files, path: str, fault: str) -> None:
        super().__init__(
            f"{files.name}/{path} is {fault}; `cosal verify`, then `cosal run`, repairs the store"
        )
        self._store, self.path, self.fault = files.name, path, fault

    def __reduce__(self) -> tuple[Any, ...]:
        return DamagedError, (Files(self._store), self.path, self.fault)


def encode_group(attributes: Json, **extra: Any) -> bytes:
    group = _empty_group() | {"attributes": attributes, **extra}
    return json.dumps(group, separators=(",", ":"), check_circular=False).encode()


def read_metadata(files: Files, folder: str) -> Json:
    path = f"{folder}/{METADATA}".lstrip("/")
    try:
        return dict(json.loads(files.read(path)))
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedError(files, path, "missing") from None
    except (ValueError, TypeError):
        raise DamagedError(files, path, "damaged") from None


def read_attributes(files: Files, folder: str) -> Json:
    return dict(read_metadata(files, folder).get("attributes", {}))


def write_attributes(files: Files, folder: str, attributes: Json, durable: bool = True) -> None:
    files.write({f"{folder}/{METADATA}".lstrip("/"): encode_group(attributes)}, durable)


def describe_array(
    shape: Sequence[int],
    dtype: DTypeLike,
    dimensions: Sequence[str],
    file_rows: int,
    zstd_level: int | None,
    chunk_rows: int | None = None,
    **options: Any,
) -> Json:
    """Each of its files holds `file_rows`: one chunk, or a shard of chunks of `chunk_rows`."""
    import zarr  # which readers need not wait for
    from zarr.codecs import BytesCodec, ShardingCodec, VLenUTF8Codec, ZstdCodec

    codecs: list[Any] = [VLenUTF8Codec() if dtype is str else BytesCodec(endian="little")]
    codecs += [] if zstd_level is None else [ZstdCodec(level=zstd_level, checksum=True)]
    if chunk_rows:
        index = [BytesCodec(endian="little")]
        codecs = [
            ShardingCodec(chunk_shape=(chunk_rows, *shape[1:]), codecs=codecs, index_codecs=index)
        ]
    written: Json = {}
    zarr.create_array(
        written,
        shape=tuple(shape),
        dtype=dtype,
        chunks=(file_rows, *shape[1:]),
        filters=None,
        serializer=codecs[0],
        compressors=codecs[1:],
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=dimensions,
        **options,
    )
    return dict(json.loads(written[METADATA].to_bytes()))


@cache
def _empty_group() -> Json:
    import zarr

    return dict(zarr.create_group({}).metadata.to_dict())
