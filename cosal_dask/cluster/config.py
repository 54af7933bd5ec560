"""Where tasks run, from arguments or from a file. docs/clusters.md lists the keys."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from cosal_dask.errors import UsageError
from cosal_dask.io.documents import Document, read_mapping, resolve_path, validate
from cosal_dask.kernels.devices import DeviceName

PathLike = str | os.PathLike[str]


class Tls(Document):
    ca_file: str
    cert: str
    key: str | None = None


class Cluster(Document):
    """Where tasks run. The fields are the keys of a cluster file.

    `options` go to the class of Dask's that deploys this `kind` of cluster.

    Examples
    --------
    >>> cd.Cluster(kind="scheduler", address="tcp://127.0.0.1:8786").wait_seconds
    600
    """

    kind: Literal["local", "scheduler", "slurm", "kubernetes"] = "local"
    workers: int | None = Field(default=None, ge=1)
    device: DeviceName = "auto"
    address: str | None = None
    tls: Tls | None = None
    wait_seconds: float = Field(default=600, gt=0)
    options: dict[str, Any] = Field(default={}, repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.kind == "scheduler") != (self.address is not None):
            raise ValueError("`address` and `kind: scheduler` go together")
        if self.tls and not (self.address or "").startswith("tls://"):
            raise ValueError("`tls` needs an `address` that starts with tls://")
        if self.kind == "scheduler" and self.workers:
            raise ValueError("the number of workers cannot be set for an existing scheduler")
        return self

    def device_for(self, wanted: DeviceName) -> DeviceName:
        return self.device if wanted == "auto" else wanted


@dataclass(frozen=True)
class Demand:
    """What a step of a job asks of a cluster that is made to measure."""

    tasks: int | None = None  # the most that there will be, if known
    worker_bytes: int = 2**30
    is_brief: bool = False

    def shows_dashboard(self, cluster: Cluster) -> bool:
        """Dask's own pages take a second to load, which a brief job would not live to show."""
        return not self.is_brief or cluster.kind != "local" or bool(cluster.workers)


def make_cluster(
    cluster: PathLike | Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> Cluster:
    """The cluster that `--cluster`, `--scheduler` and `--workers` describe."""
    return validate(Cluster, cluster_values(cluster, scheduler, workers), kind=UsageError)


def cluster_values(cluster: Any, scheduler: Any, workers: Any) -> dict[str, Any]:
    if cluster is not None and scheduler is not None:
        raise UsageError("give a cluster or a scheduler, not both")
    if isinstance(cluster, str | os.PathLike):
        path = Path(cluster)
        cluster = with_paths_from(path, read_mapping(path))
        validate(Cluster, cluster, f"{path}: ", UsageError)
    if not isinstance(cluster, Mapping | None):
        raise UsageError("`cluster` must be a file's name or hold `key: value` lines")
    values = dict(cluster or {})
    if scheduler is not None:
        values = {"kind": "scheduler", "address": scheduler}
    return values if workers is None else values | {"workers": workers}


def with_paths_from(file: Path, cluster: dict[str, Any]) -> dict[str, Any]:
    if isinstance(tls := cluster.get("tls"), dict):
        return cluster | {"tls": {key: resolve_path(file, path) for key, path in tls.items()}}
    return cluster
