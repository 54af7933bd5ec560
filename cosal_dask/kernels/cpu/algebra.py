"""Sums and distances between rows."""

from cosal_dask.kernels.backend import Array
from cosal_dask.kernels.cpu.jit import ZERO, f32, kernel


@kernel
def dot(matrices: Array, vectors: Array, result: Array) -> None:
    for i in range(len(matrices)):
        for r in range(matrices.shape[1]):
            total = ZERO
            for c in range(matrices.shape[2]):
                total += matrices[i, r, c] * vectors[i, c]
            result[i, r] = total


@kernel
def segment_sums(starts: Array, counts: Array, rows: Array, sums: Array) -> None:
    for i in range(len(starts)):
        sums[i] = 0
        for r in range(starts[i], starts[i] + counts[i]):
            row = rows[r]
            for c in range(len(row)):
                sums[i, c] += row[c]


@kernel
def chi_squared(rows: Array, by_bin: Array, column_totals: Array, result: Array) -> None:
    # (a - b)^2 / (a + b) = a + b - 4ab / (a + b), so only the row's filled bins need a division.
    for i in range(len(rows)):
        for r in range(rows.shape[1]):
            shared, row_total = result[i, r], ZERO
            shared[:] = 0
            for w in range(rows.shape[2]):
                a = rows[i, r, w]
                if a > 0:
                    row_total += a
                    b = by_bin[i, w]
                    for c in range(len(b)):
                        shared[c] += a * b[c] / (a + b[c])
            for c in range(len(shared)):
                shared[c] = max(row_total + column_totals[i, c] - f32(4) * shared[c], ZERO)
