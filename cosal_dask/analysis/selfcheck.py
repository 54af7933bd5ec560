"""Is this installation sound? Versions, devices, and a device's results against the CPU's."""

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.analysis.analyser import Analyser, Arrays, device_for
from cosal_dask.analysis.synthetic import disc_scenes
from cosal_dask.errors import CosalError
from cosal_dask.kernels import Array, Backend
from cosal_dask.kernels.cpu import CpuBackend
from cosal_dask.saliency.registry import METHODS
from cosal_dask.settings import Settings

PACKAGES = (
    "cosal-dask numpy numba dask distributed zarr pillow simplejpeg opencv-python-headless av "
    "faiss-cpu cupy-cuda12x cupy-cuda13x dask-cuda onnxruntime torch pyarrow s3fs pillow-heif"
)
KERNEL_TOLERANCE = 1e-3  # of the output's range, for one value
LABEL_TOLERANCE = 1e-3  # the share of labels that may differ, as near ties fall either way
METHOD_TOLERANCE = 0.01  # mean difference of maps, masks and presence, all in [0, 1]


@dataclass(frozen=True)
class Check:
    name: str
    problem: str | None  # None if it passed


def versions() -> dict[str, str]:
    """Python's, and those of the installed packages that bear on results."""
    found = {"python": platform.python_version()}
    for package in PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def sample_groups(side: int) -> list[NDArray[np.uint8]]:
    return [disc_scenes(count, side, seed=count)[0] for count in (1, 2, 3)]


def prepare() -> None:
    """Fill this host's caches, by running every method once, on the CPU and on any GPU."""
    for method in METHODS:
        settings = Settings(method=method)
        for device in {device_for(settings, "cpu"), device_for(settings, "auto")}:
            Analyser(settings, device).analyse(sample_groups(settings.side))


class Recorder(CpuBackend):
    """The CPU, keeping each kernel's arguments, and its output, once for each shape of them."""

    def __init__(self) -> None:
        self.calls: dict[str, dict[str, tuple[list[Any], NDArray[Any]]]] = {}

    def launch(self, kernel: str, *arguments: Array | int | float) -> None:
        before = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
        super().launch(kernel, *arguments)
        shapes = str([np.shape(argument)[1:] for argument in arguments])
        self.calls.setdefault(kernel, {})[shapes] = before, np.array(arguments[-1])


def check_kernels(backend: Backend) -> Iterator[Check]:
    """Repeat on `backend` the launches of a real run on the CPU."""
    recorder = Recorder()
    for settings in (Settings(method="simrank"), Settings(method="fused")):
        Analyser(settings, backend=recorder).analyse(sample_groups(settings.side))
    for kernel, calls in sorted(recorder.calls.items()):
        yield check(f"kernel {kernel}", partial(_replay, backend, kernel, list(calls.values())))


def check_methods(backend: Backend, methods: Iterable[str] = METHODS) -> Iterator[Check]:
    """Each installed method on `backend`: close to the CPU, and the same bytes in any batch."""
    for method in methods:
        settings = Settings(method=method)
        try:
            settings.revision(backend.device)
        except CosalError:
            continue
        yield check_method(backend, settings)


def check_method(backend: Backend, settings: Settings) -> Check:
    return check(f"method {settings.method}", partial(_compare_method, backend, settings))


def check(name: str, find_problem: Callable[[], str | None]) -> Check:
    try:
        return Check(name, find_problem())
    except Exception as error:  # one broken kernel must not hide the others
        return Check(name, f"{type(error).__name__}: {error}")


def _replay(backend: Backend, kernel: str, calls: list[tuple[list[Any], Any]]) -> str | None:
    for arguments, expected in calls:
        moved = [backend.to_device(a) if isinstance(a, np.ndarray) else a for a in arguments]
        backend.launch(kernel, *moved)
        found = backend.to_host(moved[-1])
        if expected.dtype.kind == "f":
            floor = KERNEL_TOLERANCE * np.median(abs(expected)) + 1e-5
            wrong, allowed = ~np.isclose(found, expected, KERNEL_TOLERANCE, floor), 0.0
        else:
            wrong, allowed = found != expected, LABEL_TOLERANCE * (expected.dtype == np.uint8)
        if wrong.mean() > allowed:
            return f"{wrong.sum()} of {wrong.size} values differ, for output {expected.shape}"
    return None


def _compare_method(backend: Backend, settings: Settings) -> str | None:
    groups, analyser = sample_groups(settings.side), Analyser(settings, backend=backend)
    found, expected = analyser.analyse(groups), Analyser(settings).analyse(groups)
    problems = []
    for name, scale in (("maps", 255), ("masks", 1), ("presence", 1)):
        gap = np.abs(_joined(found, name) - _joined(expected, name)).mean() / scale
        if not gap <= METHOD_TOLERANCE:
            problems.append(f"{name} differ from the CPU's by {gap:.3f} on average")
    if settings.record.is_exact:
        alone = analyser.analyse(groups[1:2])[0]
        changed = [name for name in alone if not np.array_equal(alone[name], found[1][name])]
        problems += [f"{name} change with the batch" for name in changed]
    return "; ".join(problems) or None


def _joined(results: list[Arrays], name: str) -> NDArray[np.float64]:
    return np.concatenate([arrays[name] for arrays in results]).astype(np.float64)
