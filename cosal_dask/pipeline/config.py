"""What to run and where, from arguments or from a file. docs/operations.md lists the keys."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from cosal_dask.cluster.config import Cluster, PathLike, cluster_values, with_paths_from
from cosal_dask.errors import UsageError
from cosal_dask.io import urls
from cosal_dask.io.documents import Document, read_mapping, resolve_path, validate
from cosal_dask.kernels import DeviceName
from cosal_dask.settings import Settings
from cosal_dask.store.commit.log import Recipe

if TYPE_CHECKING:
    from cosal_dask.export.options import Options

_KEYS_OF_SETTINGS = ("method", "frames")  # which a file may also have at its top


class Distances(Document):
    top_k: int = Field(default=100, ge=1)
    dense: bool = False
    metric: str | None = None
    by: Literal["object", "scene"] = "object"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.metric and not self.dense:
            raise ValueError("`metric` needs `dense: true`")
        return self


class Export(Document):
    """The arguments of `export`."""

    folder: str = Field(min_length=1, repr=False)
    what: str = "maps"
    snap: bool = True
    refine: Literal["sam"] | None = None
    crop: bool = False
    background: str | None = None
    pad: float | None = None
    instances: bool = False
    polygons: bool = False

    def options(self) -> "Options":
        from cosal_dask.export.exporting import check_format
        from cosal_dask.export.options import Options

        check_format(self.what)
        return Options(**self.model_dump(exclude={"folder"}))


class Job(Document):
    source: str = Field(min_length=1, repr=False)
    store: str = Field(min_length=1, repr=False)
    settings: Settings = Settings()
    columns: dict[str, str] = Field(default={})
    hints: str | None = Field(default=None, repr=False)
    group_by: Literal["folder", "none", "similarity"] = "folder"
    device: DeviceName = "auto"
    cluster: Cluster = Cluster()
    overwrite: bool = False
    prune: bool = False
    force: bool = False
    keep_hours: float = Field(default=6, ge=0)
    file_timeout_seconds: float = Field(default=120, gt=0)
    distances: Distances | None = None
    export: list[Export] = Field(default=[])
    report: str | None = None

    @field_validator("report")
    @classmethod
    def _check_report(cls, name: str | None) -> str | None:
        if name is not None and (urls.is_url(name) or not name.lower().endswith((".html", ".htm"))):
            raise ValueError("should be a local file whose name ends with .html")
        return name

    def continuing(self, stored: Recipe) -> Self:
        """The job for a store that exists: what it leaves open stays as the store has it."""
        group_by = self.group_by if "group_by" in self.model_fields_set else stored.group_by
        settings = self.settings.over(stored.settings)
        return self.model_copy(update={"settings": settings, "group_by": group_by})


class _JobFile(Job):
    """The keys that a file or a caller may add, which `make_job` moves to their places."""

    method: Any = None
    frames: Any = None
    workers: Any = None
    scheduler: Any = None


def make_job(file: PathLike | None = None, **given: Any) -> Job:
    """A job from a file, from arguments, or from both: arguments other than None win."""
    values = _read_job(Path(file)) if file else {}
    given = _with_text_paths({name: value for name, value in given.items() if value is not None})
    if given.keys() & {"cluster", "scheduler"}:
        values = {k: v for k, v in values.items() if k not in ("cluster", "scheduler", "workers")}
    if given.get("distances") is True and values.get("distances"):
        del given["distances"]  # the file says how
    if isinstance(given.get("settings"), Settings):
        given["settings"] = given["settings"].model_dump(exclude_unset=True)
    # A file's `method` and its `settings` are one thing, which arguments amend key by key.
    settings: dict[str, Any] = {}
    for layer in (values, given):
        own = layer.pop("settings", None) or {}
        if not isinstance(own, dict):
            raise UsageError("`settings` must hold `key: value` lines")
        settings |= own | {name: layer.pop(name) for name in _KEYS_OF_SETTINGS if name in layer}
    settings |= {name: given.pop(name) for name in Settings.model_fields if name in given}
    values |= given
    place = (values.pop(name, None) for name in ("cluster", "scheduler", "workers"))
    values |= {"settings": settings, "cluster": cluster_values(*place)}
    if isinstance(values.get("distances"), bool):
        values["distances"] = {} if values["distances"] else None
    if isinstance(exports := values.get("export"), list | tuple | Mapping):
        exports = [exports] if isinstance(exports, Mapping) else exports
        values["export"] = [_with_text_paths(each) for each in exports]
    origin = f"{file}: " if file else ""
    job = validate(_JobFile, values, origin, UsageError)
    for each in job.export:
        each.options()  # a mistake must not wait for the end of the run
    return job.model_copy(update={"device": job.cluster.device_for(job.device)})


def _with_text_paths(values: Any) -> Any:
    if not isinstance(values, Mapping):
        return values
    return {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in values.items()}


def _read_job(path: Path) -> dict[str, Any]:
    values = read_mapping(path)
    for name in values.keys() & {"source", "store", "hints", "report", "cluster"}:
        values[name] = resolve_path(path, values[name])
    exports = values.get("export")
    for each in exports if isinstance(exports, list) else [exports]:
        if isinstance(each, dict) and "folder" in each:
            each["folder"] = resolve_path(path, each["folder"])
    if isinstance(values.get("cluster"), dict):
        values["cluster"] = with_paths_from(path, values["cluster"])
    # `distances:` with nothing after it asks for the step.
    if values.get("distances", False) is None:
        values["distances"] = True
    return values
