"""The GPU path: all that a CPU can check, and the real comparison where there is a GPU."""

import threading

import numpy as np
import pytest

from cosal_dask.analysis import selfcheck
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.analysis.synthetic import disc_scenes
from cosal_dask.cli import main
from cosal_dask.errors import CosalError
from cosal_dask.kernels import DeviceLostError, choose_device, devices, gpu_count, load_backend
from cosal_dask.kernels.cpu import CpuBackend
from cosal_dask.kernels.cpu.jit import KERNELS
from cosal_dask.saliency.video import foreground
from cosal_dask.settings import Settings
from tests.kernels.emulator import EmulatedCuda, cuda_program, declared_parameters
from tests.kernels.strict import StrictBackend

PAPERS = ("single", "cluster", "simrank", "fused")


def problems(checks):
    checks = list(checks)
    assert checks
    return {check.name: check.problem for check in checks if check.problem}


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_kernels_compile(architecture):
    program = cuda_program()
    from cupy.cuda import nvrtc

    unit = nvrtc.createProgram(program.source(), "kernels.cu", [], [])
    nvrtc.compileProgram(unit, [*program.OPTIONS, f"-arch={architecture}"])
    binary = nvrtc.getCUBIN(unit)
    assert all(name.encode() in binary for name in declared_parameters())


def test_every_kernel_exists_for_both_devices():
    assert set(declared_parameters()) == {name for name in KERNELS if not name.startswith("_")}


@pytest.mark.parametrize("backwards", [False, True])
def test_every_emulated_kernel_matches_the_cpu(backwards):
    checks = list(selfcheck.check_kernels(EmulatedCuda(backwards)))
    assert problems(checks) == {}
    assert {check.name.split()[1] for check in checks} == set(declared_parameters())


def test_the_whole_emulated_method_matches_the_cpu():
    assert problems(selfcheck.check_methods(EmulatedCuda(), ("fused",))) == {}


def test_methods_run_on_arrays_that_refuse_to_become_numpy():
    assert problems(selfcheck.check_methods(StrictBackend(), PAPERS)) == {}


@pytest.mark.parametrize("method", ["cluster", "fused"])
def test_launches_do_not_grow_with_the_batch(method):
    def launches(sizes):
        backend = StrictBackend()
        backend.batch_bytes = 8 << 30
        Analyser(Settings(method=method), backend=backend).analyse(
            [disc_scenes(n)[0] for n in sizes]
        )
        return backend.launches

    assert launches([2]) == launches([1, 2, 3, 9, 4])


def test_doctor_lists_every_mismatch():
    class Faulty(CpuBackend):
        def launch(self, kernel, *arguments):
            if kernel == "lab":
                raise RuntimeError("illegal address")
            super().launch(kernel, *arguments)
            if kernel in ("simrank", "histogram"):
                arguments[-1].flat[5] += 1

    found = problems(selfcheck.check_kernels(Faulty()))
    assert set(found) == {"kernel lab", "kernel simrank", "kernel histogram"}
    assert "illegal address" in found["kernel lab"]


def test_doctor_shows_versions_and_devices(capsys):
    assert main(["doctor"]) == 0
    shown = capsys.readouterr().out
    assert np.__version__ in shown and "CPU cores" in shown and "GPU" in shown


def test_running_out_of_memory_shrinks_the_batch():
    class Small(CpuBackend):
        def lab(self, images):
            if len(images) > 4:
                raise MemoryError
            return super().lab(images)

    settings, groups = Settings(method="cluster"), [disc_scenes(3, seed=s)[0] for s in range(4)]
    analyser = Analyser(settings, backend=Small())
    for found, expected in zip(
        analyser.analyse(groups), Analyser(settings).analyse(groups), strict=True
    ):
        np.testing.assert_array_equal(found["maps"], expected["maps"])
    usable = analyser.backend.batch_bytes
    with pytest.raises(MemoryError):
        analyser.analyse([disc_scenes(5)[0]])
    assert analyser.backend.batch_bytes == usable


@pytest.mark.parametrize(("status", "expected"), [(2, MemoryError), (700, DeviceLostError)])
def test_cuda_errors_are_told_apart(status, expected):
    cupy = pytest.importorskip("cupy")
    from cosal_dask.kernels.cuda import CudaBackend

    with pytest.raises(expected), CudaBackend.guard(None):
        raise cupy.cuda.runtime.CUDARuntimeError(status)


def test_device_choice(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "probe_gpus", lambda: (0, "no driver"))
    assert choose_device("auto") == "cpu"
    with pytest.raises(CosalError, match=r"needs an NVIDIA GPU.*no driver"):
        choose_device("cuda")
    monkeypatch.setattr(devices, "probe_gpus", lambda: (1, ""))
    monkeypatch.setattr(devices, "cores", lambda: 16)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    assert [choose_device("auto", n) for n in (10, 10**6, None)] == ["cpu", "cuda", "cuda"]
    assert choose_device("cuda", 10) == "cuda"
    assert [choose_device("auto", 70_000, cost) for cost in (1, 15)] == ["cpu", "cuda"]
    (tmp_path / "compiled.cubin").touch()
    assert choose_device("auto", 70_000) == "cuda"
    monkeypatch.setattr(devices, "cores", lambda: 64)
    assert choose_device("auto", 10**7) == "cpu"


def test_a_video_leaves_the_device_to_others_while_it_follows_motion(monkeypatch):
    class Shared(CpuBackend):
        _turn = threading.Lock()

        def launch(self, *arguments):
            assert self._turn.locked()
            super().launch(*arguments)

    def noting(function):
        return lambda *arguments: (held.append(Shared._turn.locked()), function(*arguments))[1]

    held, frames = [], np.stack([np.roll(disc_scenes(1)[0][0], 3 * n, 1) for n in range(4)])
    monkeypatch.setattr(foreground, "measure_motion", noting(foreground.measure_motion))
    monkeypatch.setattr(foreground.Motion, "steady", noting(foreground.Motion.steady))
    Analyser(Settings(method="fused"), backend=Shared()).analyse([frames], [np.arange(4)])
    assert len(held) >= 3 and not any(held) and not Shared._turn.locked()


@pytest.mark.skipif(not gpu_count(), reason="needs a GPU")
@pytest.mark.parametrize("check", [selfcheck.check_kernels, selfcheck.check_methods])
def test_gpu_matches_the_cpu(check):
    assert problems(check(load_backend("cuda"))) == {}
