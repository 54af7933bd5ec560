"""A backend that runs the real CUDA source on the CPU, with every index checked."""

import ctypes
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from cosal_dask.kernels.cpu import CpuBackend

FAILURES = {1: "an index is out of bounds", 2: "only some threads reach a barrier"}
DTYPES = {"u8": "u1", "u16": "u2", "short": "i2", "int": "i4", "long long": "i8", "float": "f4"}


@cache
def cuda_program():
    pytest.importorskip("cupy")
    from cosal_dask.kernels.cuda import program

    return program


def declared_parameters():
    """For each kernel, its parameters' types as the source spells them."""
    kernels = re.findall(r"^KERNEL (\w+)\((.*?)\)", cuda_program().source(), re.M | re.S)
    return {name: [p.strip().rsplit(" ", 1)[0] for p in text.split(",")] for name, text in kernels}


@cache
def compiled_library():
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("emulating CUDA needs Linux and g++")
    entries = "".join(
        f'extern "C" int run_{name}(void** arguments, int blocks, bool backwards) '
        f"{{ return emulator::launch({name}, arguments, blocks, THREADS, backwards); }}\n"
        for name in declared_parameters()
    )
    header = Path(__file__).with_name("cuda_on_cpu.h")
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/kernels.so"
        command = ["g++", "-std=c++20", "-O1", "-shared", "-fPIC", "-include", header, "-xc++", "-"]
        code = cuda_program().source() + entries
        subprocess.run([*command, "-o", library], input=code, text=True, check=True)
        return ctypes.CDLL(library)


class EmulatedCuda(CpuBackend):
    def __init__(self, backwards=False):
        self.library, self.parameters = compiled_library(), declared_parameters()
        self.backwards = backwards

    def launch(self, kernel, *arguments):
        for argument, declared in zip(arguments, self.parameters[kernel], strict=True):
            if declared.startswith("Tensor"):
                assert argument.dtype == DTYPES[declared[7:-1]], (kernel, declared)
                assert argument.flags.c_contiguous and argument.ndim <= 4
            else:
                assert type(argument).__name__ == declared, (kernel, declared)
        values = [np.array(cuda_program().by_value(a, lambda a: a.ctypes.data)) for a in arguments]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        run = getattr(self.library, f"run_{kernel}")
        failure = run(pointers, len(arguments[0]), ctypes.c_bool(self.backwards))
        assert not failure, f"{kernel}: {FAILURES[failure]}"
