"""Checking, before any work starts, that every worker of someone else's cluster can do it."""

from collections import Counter, defaultdict
from importlib import metadata
from pathlib import Path
from typing import Any

from distributed import Client

from cosal_dask import __version__
from cosal_dask.analysis import check_available
from cosal_dask.collection import describe_error, redact, urls
from cosal_dask.errors import CosalError
from cosal_dask.kernels import Device, DeviceName, choose_device
from cosal_dask.settings import Settings
from cosal_dask.store.files import open_files
from cosal_dask.store.log import read_root


def check_versions(client: Client) -> None:
    # A function of the standard library, so that it runs where this package is missing.
    answers = client.run(metadata.version, "cosal-dask", on_error="return")
    _refuse(
        {
            address: f"has cosal-dask {answer}, not {__version__}"
            if isinstance(answer, str)
            else "lacks cosal-dask"
            for address, answer in answers.items()
            if answer != __version__
        }
    )


def check_workers(
    client: Client, store: str, image: str | None, settings: Settings, device: DeviceName
) -> tuple[Device, int]:
    """The device that all workers will use, and the most workers that share a host."""
    check_versions(client)
    answers = client.run(_examine, store, image, settings, device, on_error="return")
    _refuse({a: describe_error(e) for a, e in answers.items() if isinstance(e, BaseException)})
    hosts = Counter(address.rpartition(":")[0] for address in answers)
    chosen: Device = "cuda" if set(answers.values()) == {"cuda"} else "cpu"
    return chosen, max(hosts.values(), default=1)


def is_visible(location: str) -> bool:
    try:
        if urls.is_url(location):
            system, path = urls.file_system(location)
            return bool(system.exists(path))
        return Path(location).exists()
    except Exception:  # each storage library has its own kinds
        return False


def _examine(store: str, image: str | None, settings: Settings, device: DeviceName) -> Any:
    if image and not is_visible(image):
        raise CosalError(f"cannot see the source: no {redact(image)}")
    files = open_files(store)
    if read_root(files) is None:
        raise CosalError(f"cannot see the store {files.name}")
    check_available(settings)
    return choose_device(device)


def _refuse(faults: dict[str, str]) -> None:
    by_fault = defaultdict(list)
    for address, fault in sorted(faults.items()):
        by_fault[fault].append(address)
    lines = [
        f"worker {first}{f' and {len(others)} more' if others else ''}: {fault}"
        for fault, (first, *others) in by_fault.items()
    ]
    if lines:
        raise CosalError("\n".join(lines))
