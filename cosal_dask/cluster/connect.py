"""Getting a Dask client for a cluster of any kind."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distributed import Client, Security
from distributed.utils import silence_logging_cmgr

from cosal_dask.cluster.config import Cluster, Demand
from cosal_dask.cluster.local import DASHBOARD_PORT, LOOPBACK, local_cluster
from cosal_dask.cluster.requests import ask
from cosal_dask.errors import CosalError
from cosal_dask.host.threads import within
from cosal_dask.io.urls import describe_error
from cosal_dask.kernels import DeviceName, choose_device

_CLOSING_SECONDS = 3


@contextmanager
def connect(spec: Cluster, device: DeviceName, demand: Demand) -> Iterator[Client]:
    """A client with workers. A cluster that was started for it is stopped afterwards."""
    with ExitStack() as stack:
        try:
            target: Any = spec.address
            security, wanted = _security(spec), 1
            if spec.kind == "local":
                local = local_cluster(spec, choose_device(device), demand)
                target, security, wanted = stack.enter_context(local)
            elif spec.kind != "scheduler":
                target = stack.enter_context(
                    (_slurm if spec.kind == "slurm" else _kubernetes)(spec)
                )
            options = spec.options if spec.kind == "scheduler" else {}
            client = Client(target, set_as_default=False, security=security, **options)
        except CosalError:
            raise
        except Exception as error:  # each deployment library has its own kinds
            action = f"reach {spec.address}" if spec.address else f"start the {spec.kind} cluster"
            raise CosalError(f"cannot {action}: {first_cause(error)}") from error
        stack.callback(_close, client)
        wait_for_workers(client, wanted, spec.wait_seconds)
        yield client


def _close(client: Client) -> None:
    """Quickly and quietly, even if the scheduler is gone or frozen."""
    with silence_logging_cmgr(logging.CRITICAL), suppress(TimeoutError):
        client.close(_CLOSING_SECONDS)


def wait_for_workers(client: Client, count: int, seconds: float) -> None:
    began = time.monotonic()
    while len(ask(client, client.nthreads)) < count:
        waited = time.monotonic() - began
        if waited > seconds:
            raise CosalError(f"the cluster's workers did not come within {seconds:g} s")
        time.sleep(min(0.02 + waited / 50, 1))


def first_cause(error: BaseException) -> str:
    """Dask wraps what went wrong in "failed to start", or trips over it while cleaning up."""
    while earlier := error.__cause__ or (isinstance(error, AssertionError) and error.__context__):
        error = earlier
    return describe_error(error)


def _security(spec: Cluster) -> Security | None:
    if spec.tls is None:
        return None
    return Security(
        tls_ca_file=spec.tls.ca_file,
        tls_client_cert=spec.tls.cert,
        tls_client_key=spec.tls.key,
        require_encryption=True,
    )


@contextmanager
def _slurm(spec: Cluster) -> Iterator[Any]:
    # Compute nodes must reach this scheduler, so it admits only those with this job's keys.
    options = {"security": True, **spec.options}
    scheduler = {"dashboard_address": f"{LOOPBACK}:{DASHBOARD_PORT}"}
    scheduler |= options.pop("scheduler_options", {})
    jobqueue = _library("dask_jobqueue", "slurm")
    # dask-jobqueue would leave the files with those keys behind.
    keys = TemporaryDirectory(
        prefix=".cosal-keys-", dir=options.get("shared_temp_directory") or "."
    )
    options["shared_temp_directory"] = str(Path(keys.name).absolute())
    with keys, jobqueue.SLURMCluster(scheduler_options=scheduler, **options) as cluster:
        # Unlike a fixed number, this replaces jobs that end or are pre-empted.
        cluster.adapt(minimum=spec.workers or 1, maximum=spec.workers or 1)
        yield cluster


def _kubernetes(spec: Cluster) -> Any:
    operator = _library("dask_kubernetes.operator", "kubernetes")
    options = {"quiet": True, "n_workers": spec.workers, **deepcopy(spec.options)}
    if spec.workers and isinstance(own := options.get("custom_cluster_spec"), dict):
        own["spec"]["worker"]["replicas"] = spec.workers  # `n_workers` does not reach it
    try:
        # It would wait for ever for a pod whose image cannot be pulled.
        return within(spec.wait_seconds, lambda: operator.KubeCluster(**options))
    except TimeoutError as error:
        reason = str(error) or f"its scheduler did not come within {spec.wait_seconds:g} s"
        raise CosalError(f"cannot start the kubernetes cluster: {reason}") from None


def _library(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise CosalError(f"this kind of cluster needs the `{extra}` extra of cosal-dask") from None
