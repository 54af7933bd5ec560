"""Show versions and devices; on a GPU, compare every kernel and method with the CPU."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prepare",
        action="store_true",
        help="also fetch the default model and compile the kernels, so that no run has to",
    )


def execute(arguments: argparse.Namespace) -> int:
    from itertools import chain

    from cosal_dask.analysis import selfcheck
    from cosal_dask.host.threads import cores
    from cosal_dask.kernels import load_backend
    from cosal_dask.kernels.devices import gpu_names, probe_gpus

    for package, version in selfcheck.versions().items():
        print(f"{package:24}{version}")
    print(f"\n{'CPU cores':24}{cores()}")
    if arguments.prepare:
        selfcheck.prepare()
    count, why_not = probe_gpus()
    if not count:
        print(f"{'GPU':24}none: {why_not}")
        return 0
    for index, name in enumerate(gpu_names()):
        print(f"{f'GPU {index}':24}{name}")
    print("\nGPU 0 against the CPU:")
    backend, failures = load_backend("cuda"), 0
    for check in chain(selfcheck.check_kernels(backend), selfcheck.check_methods(backend)):
        print(f"{check.name:24}{f'MISMATCH: {check.problem}' if check.problem else 'ok'}")
        failures += bool(check.problem)
    print(f"\n{failures} mismatches")
    return int(failures > 0)
