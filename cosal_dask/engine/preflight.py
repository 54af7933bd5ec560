"""Checking, before any work starts, that every worker of someone else's cluster can do it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from typing import TypeVar

from distributed import Client

from cosal_dask import __version__
from cosal_dask.analysis import device_for
from cosal_dask.collection import describe_error
from cosal_dask.engine import worker
from cosal_dask.engine.asking import ask
from cosal_dask.engine.work import Brief
from cosal_dask.errors import CosalError
from cosal_dask.kernels import Device, DeviceName, choose_device
from cosal_dask.store.files import open_files
from cosal_dask.store.log import read_root

T = TypeVar("T")
Check = Callable[[T, DeviceName], Device]  # raises, or gives the device that the worker can use

_PACKAGE = "cosal-dask"
_MODEL_SECONDS = 3600  # a worker may have to download the model


def check_versions(client: Client) -> None:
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


def check_workers(client: Client, brief: Brief, device: DeviceName) -> Brief:
    """The brief, with the device that all workers have and the most workers that share a host."""
    chosen, sharing = _examine_all(client, device, _check_run, brief)
    return replace(brief, device=chosen, workers_per_host=sharing)


def check_readers(client: Client, store: str, device: DeviceName) -> Device:
    """For work that needs only the store: the device that all workers have."""
    return _examine_all(client, device, _check_store, store)[0]


def _examine_all(
    client: Client, device: DeviceName, check: Check[T], subject: T
) -> tuple[Device, int]:
    check_versions(client)
    answers = ask(client, client.run, _examine, device, check, subject, seconds=_MODEL_SECONDS)
    _refuse({address: fault for address, (_, fault) in answers.items()})
    hosts = Counter(address.rpartition(":")[0] for address in answers)
    chosen: Device = "cuda" if {found for found, _ in answers.values()} == {"cuda"} else "cpu"
    return chosen, max(hosts.values(), default=1)


def _mismatch(version: object) -> str:
    if not isinstance(version, str):
        return f"lacks {_PACKAGE}"
    return "" if version == __version__ else f"has {_PACKAGE} {version}, not {__version__}"


def _examine(device: DeviceName, check: Check[T], subject: T) -> tuple[str, str]:
    """The device, or the fault. If this raised, Dask would log its arguments, secrets and all."""
    try:
        return check(subject, device), ""
    except Exception as error:
        return "", describe_error(error)


def _check_run(brief: Brief, device: DeviceName) -> Device:
    worker.check_source(brief)
    worker.check_store(brief)
    worker.check_weights(brief)
    return device_for(brief.settings, device)


def _check_store(location: str, device: DeviceName) -> Device:
    if read_root(files := open_files(location)) is None:
        raise CosalError(f"cannot see the store {files.name}")
    return choose_device(device)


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
