"""What a batch would ask of CuPy, counted on a CPU: launches, and kernels to compile first.

    python benchmarks/launches.py

An operation that makes a new array is one launch. It needs a kernel of its own for each
combination of its operands' types, dimensions and contiguity.
"""

import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

import cosal_dask as cd
from cosal_dask.analysis.analyser import Analyser
from cosal_dask.analysis.synthetic import disc_scenes

sys.path.append(str(Path(__file__).parents[1]))
from tests.kernels import strict

NO_LAUNCH = {"empty", "asarray"}


def count(method):
    """Launches by the function that makes them, and the number of CuPy's own kernels."""
    launches, kernels, usual = Counter(), set(), strict.on_device

    def note(name, *operands):
        frame = sys._getframe()
        while "cosal_dask" not in frame.f_code.co_filename or "kernels" in frame.f_code.co_filename:
            frame = frame.f_back
        launches[frame.f_code.co_name] += 1
        arrays = [each for each in operands if isinstance(each, np.ndarray)]
        if arrays:
            is_flat = all(a.flags.c_contiguous and a.shape == arrays[0].shape for a in arrays)
            kernels.add((name, *(a.dtype for a in arrays), is_flat or max(a.ndim for a in arrays)))

    def counted(function, name):
        def call(*args, **kwargs):
            result, operands = usual(function, name)(*args, **kwargs), strict.unwrap(args)
            operands = (getattr(function, "__self__", None), *operands)
            made = strict.unwrap(result)
            is_view = any(np.may_share_memory(made, a) for a in operands if type(a) is np.ndarray)
            if name not in NO_LAUNCH and (kwargs.get("out") or not is_view):
                note(name, *operands)
            return result

        return call

    backend = strict.StrictBackend()
    backend.batch_bytes, launch = 8 << 30, backend.launch
    backend.launch = lambda *arguments: (note("ours"), launch(*arguments))
    with mock.patch.object(strict, "on_device", counted):
        Analyser(cd.Settings(method=method), backend=backend).analyse([disc_scenes(3)[0]])
    return launches, len(kernels)


if __name__ == "__main__":
    for method in ("cluster", "fused"):
        launches, kernels = count(method)
        print(f"{method}: {launches.total()} launches a batch, and {kernels} kernels to compile")
        print("  most by " + ", ".join(f"{name} {n}" for name, n in launches.most_common(12)))
