"""Second-order pooling: the joint histograms of all attribute pairs, as one matrix product.

Three knots define low, middle and high bins for an attribute, with linear soft assignment. The
three memberships sum to 1, so the weighted Gram matrix of (1, low, high) over all attributes
determines every 3x3 joint histogram.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex._core.jit import jit_inline, jit_reduction

type Table = tuple[Array, Array]  # (N,) weights, and (A, N) attributes.

TABLE_LENGTH = 33 * 256  # Samples. Fits the L2 cache, with rows in different cache sets.

# Orientation coherence below which the dominant 2-fold and 4-fold orientations fade to zero.
# Cached kernels in other files inline these values, which are frozen with their blocks.
TWOFOLD_SOFTNESS, FOURFOLD_SOFTNESS = 0.03, 0.015

_POWER = 0.4  # Exponent applied to the eigenvalues.
_EIGENVALUE_FLOOR = 1e-4  # Relative to the total weight. Bounds the slope of the power at 0.
_CHUNK_LENGTH = 256  # Samples whose memberships fit the L1 cache.


def compute_gram_matrix(tables: Iterable[Table], knots: Array) -> Array:
    """Return the (2A + 1, 2A + 1) Gram matrix of `tables`. Only the lower triangle is valid."""
    size = 2 * len(knots) + 1
    sums = np.zeros((size + 3, size + 3))
    for weights, attributes in tables:
        _add_products(weights, attributes, knots, sums)
    return sums[:size, :size]


def apply_power_normalization(gram_matrices: Array) -> Array:
    """Return the concatenated lower triangles of a matrix power of (G, S, S) `gram_matrices`.

    The power reduces burstiness: it shrinks the large eigenvalues caused by repeated structure.
    """
    values, vectors = np.linalg.eigh(gram_matrices / (gram_matrices[:, :1, :1] + 1e-9))
    values = (values.clip(0) + _EIGENVALUE_FLOOR) ** _POWER - _EIGENVALUE_FLOOR**_POWER
    powers = (vectors * values[:, None]) @ vectors.mT
    flat_indices, gains = _get_lower_triangle(gram_matrices.shape[1])
    return np.ravel(powers.reshape(len(gram_matrices), -1).take(flat_indices, axis=1) * gains)


@cache
def _get_lower_triangle(size: int) -> tuple[Array, Array]:
    """Return the flat indices of a lower triangle, and gains that preserve the Frobenius norm."""
    rows, columns = np.tril_indices(size)
    return rows * size + columns, np.where(rows == columns, 1, 2**0.5)


def get_pair_names(attributes: Iterable[str]) -> list[str]:
    """Return the column names of `apply_power_normalization` for one matrix."""
    names = ["any", *(f"{end}_{name}" for name in attributes for end in ("low", "high"))]
    return [f"{one}.{other}" for k, one in enumerate(names) for other in names[: k + 1]]


@jit_inline
def _add_four_sums(sums: Array, a: Any, b: Any, c: Any, d: Any) -> None:
    sums[0], sums[1], sums[2], sums[3] = sums[0] + a, sums[1] + b, sums[2] + c, sums[3] + d


@jit_reduction
def _add_products(weights: Array, table: Array, knots: Array, sums: Array) -> None:
    """Accumulate the lower triangle of `sums` in 2x4 register blocks, as loads limit the speed."""
    buffer = np.zeros(len(sums) * _CHUNK_LENGTH + 16, np.float32)
    alignment_offset = (
        np.int64(-buffer.ctypes.data % 64) // 4
    )  # Loads across two cache lines cost double.
    memberships = buffer[alignment_offset : alignment_offset + len(sums) * _CHUNK_LENGTH].reshape(
        len(sums), _CHUNK_LENGTH
    )
    zero, one = np.float32(0), np.float32(1)
    for start in range(0, len(weights), _CHUNK_LENGTH):
        count = min(_CHUNK_LENGTH, len(weights) - start)
        root_weights, chunk = memberships[0], weights[start:]
        if count < _CHUNK_LENGTH:
            memberships.fill(0)
        for n in range(count):
            root_weights[n] = np.sqrt(chunk[n])
        for k in range(2 * len(table)):
            values, membership = table[k // 2, start:], memberships[k + 1]
            middle = knots[k // 2, 1]
            slope = one / (knots[k // 2, k % 2 * 2] - middle)
            for n in range(count):
                ratio = (values[n] - middle) * slope
                ratio = ratio if ratio > zero else zero
                membership[n] = root_weights[n] * (ratio if ratio < one else one)
        for i in range(0, len(sums) - 3, 2):
            p, q = memberships[i], memberships[i + 1]
            for j in range(0, i + 2, 4):
                a, b, c, d = (
                    memberships[j],
                    memberships[j + 1],
                    memberships[j + 2],
                    memberships[j + 3],
                )
                pa = pb = pc = pd = qa = qb = qc = qd = zero
                for n in range(_CHUNK_LENGTH):
                    pa, pb = pa + p[n] * a[n], pb + p[n] * b[n]
                    pc, pd = pc + p[n] * c[n], pd + p[n] * d[n]
                    qa, qb = qa + q[n] * a[n], qb + q[n] * b[n]
                    qc, qd = qc + q[n] * c[n], qd + q[n] * d[n]
                _add_four_sums(sums[i, j:], pa, pb, pc, pd)
                _add_four_sums(sums[i + 1, j:], qa, qb, qc, qd)
