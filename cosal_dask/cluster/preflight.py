"""Checking, before any work starts, that every worker of someone else's cluster can do it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import TYPE_CHECKING

from cosal_dask import __version__
from cosal_dask.cluster.requests import ask
from cosal_dask.errors import CosalError
from cosal_dask.io.urls import describe_error
from cosal_dask.kernels import Device, DeviceName

if TYPE_CHECKING:
    from distributed import Client

# Runs on each worker. It raises, or gives the device that the worker can use.
Check = Callable[[DeviceName], Device]

_PACKAGE = "cosal-dask"
_MODEL_SECONDS = 3600  # a worker may have to download the model


def check_workers(client: "Client", device: DeviceName, check: Check) -> tuple[Device, int]:
    """The device that all workers have, and the most workers that share a host."""
    _check_versions(client)
    answers = ask(client, client.run, _examine, device, check, seconds=_MODEL_SECONDS)
    _refuse({address: fault for address, (_, fault) in answers.items()})
    hosts = Counter(address.rpartition(":")[0] for address in answers)
    chosen: Device = "cuda" if {found for found, _ in answers.values()} == {"cuda"} else "cpu"
    return chosen, max(hosts.values(), default=1)


def _check_versions(client: "Client") -> None:
    # A function of the standard library, so that it runs where this package is missing.
    answers = ask(client, client.run, metadata.version, _PACKAGE, on_error="return")
    _refuse({address: _mismatch(answer) for address, answer in answers.items()})
    # The scheduler unpickles each task.
    answer: object = __version__
    with suppress(ValueError):  # it may forbid the question
        try:
            answer = ask(client, client.run_on_scheduler, metadata.version, _PACKAGE)
        except ImportError as error:
            answer = error
    if fault := _mismatch(answer):
        raise CosalError(f"the scheduler {fault}")


def _mismatch(version: object) -> str:
    if not isinstance(version, str):
        return f"lacks {_PACKAGE}"
    return "" if version == __version__ else f"has {_PACKAGE} {version}, not {__version__}"


def _examine(device: DeviceName, check: Check) -> tuple[str, str]:
    """The device, or the fault. If this raised, Dask would log its arguments, secrets and all."""
    try:
        return check(device), ""
    except Exception as error:
        return "", describe_error(error)


def _refuse(faults: dict[str, str]) -> None:
    by_fault = defaultdict(list)
    for address, fault in sorted(faults.items()):
        by_fault[fault].append(address)
    lines = [
        f"worker {first}{f' and {len(others)} more' if others else ''}: {fault}"
        for fault, (first, *others) in by_fault.items()
        if fault
    ]
    if lines:
        raise CosalError("\n".join(lines))
