"""The Riemannian geometry of symmetric positive definite matrices."""

from collections.abc import Callable

import numpy as np

from topotex._core.arrays import Array, as_kernel_array
from topotex._core.errors import TopotexError
from topotex._core.jit import jit_inline, jit_kernel

_LANE_COUNT = 128  # Matrix pairs per vectorized batch.
_LANE_PADDING = 8  # Elements. Keeps the lanes of different entries in different cache sets.
_JACOBI_TOLERANCE = 1e-9  # Squared off-diagonal entry over the product of its diagonal entries.
_MAX_JACOBI_SWEEPS = 30
_MAX_MEAN_ITERATIONS = 100
_MEAN_TOLERANCE = 1e-8  # Frobenius norm of the Riemannian gradient.
_MIN_CONTRACTION = 0.9  # The step is halved if the gradient norm shrinks by less than this factor.


def forstner_distance(a: Array, b: Array) -> Array:
    """Compute the affine-invariant Riemannian distance between covariance matrices.

    Parameters
    ----------
    a, b : (..., D, D)
        Symmetric positive definite matrices. Leading axes broadcast.

    Returns
    -------
    distance : float or (...) float64
        ``sqrt(sum(log(eigenvalues) ** 2))`` over the generalized eigenvalues of `a` and `b`.

    Raises
    ------
    TopotexError
        If the matrices differ in size, or are not square, finite and positive definite.

    Examples
    --------
    >>> float(forstner_distance(np.eye(2), np.diag([np.e**3, np.e**4])).round(6))
    5.0
    """
    a, b = np.asarray(a), np.asarray(b)
    if min(a.ndim, b.ndim) < 2 or len({*a.shape[-2:], *b.shape[-2:]}) != 1:
        raise TopotexError(
            f"a and b must be square matrices of one size, got {a.shape} and {b.shape}"
        )
    indices = [np.arange(np.prod(m.shape[:-2], dtype=int)).reshape(m.shape[:-2]) for m in (a, b)]
    first, second = map(np.array, np.broadcast_arrays(*indices))
    stacks = (m.reshape(-1, *m.shape[-2:]) for m in (a, b))
    distances = compute_paired_distances(next(stacks), first.ravel(), next(stacks), second.ravel())
    return distances.reshape(first.shape)[()]


def compute_paired_distances(a: Array, first: Array, b: Array, second: Array) -> Array:
    """Return the Förstner distances between `a[first]` and `b[second]`, without copying either."""
    eigenvalues = _compute_generalized_eigenvalues(
        as_kernel_array(a, np.float64),
        as_kernel_array(first, np.int64),
        as_kernel_array(b, np.float64),
        as_kernel_array(second, np.int64),
    )
    if not (eigenvalues > 0).all():
        raise TopotexError("the Förstner distance requires finite, positive definite matrices")
    logs = np.log(eigenvalues, out=eigenvalues)
    return np.sqrt(np.einsum("dn,dn->n", logs, logs))  # type: ignore[no-any-return]


def riemannian_mean(matrices: Array, weights: Array | None = None) -> Array:
    """Compute the Karcher mean of covariance matrices by Riemannian gradient descent.

    Parameters
    ----------
    matrices : (N, D, D) array
        Symmetric positive definite matrices.
    weights : (N,) array, optional
        The weight of each matrix. Uniform by default.

    Returns
    -------
    mean : (D, D) float64
        The matrix that minimizes the weighted sum of squared Förstner distances to `matrices`.

    Raises
    ------
    TopotexError
        If `matrices` is not a non-empty stack of positive definite matrices.

    Examples
    --------
    >>> riemannian_mean(np.array([np.eye(2), 4 * np.eye(2)])).round(6).tolist()
    [[2.0, 0.0], [0.0, 2.0]]
    """
    matrices = np.asarray(matrices, np.float64)
    if matrices.ndim != 3 or not len(matrices) or not (np.linalg.eigvalsh(matrices) > 0).all():
        raise TopotexError("matrices must be an (N, D, D) stack of positive definite matrices")
    mean = _apply_matrix_function(
        np.exp, np.average(_apply_matrix_function(np.log, matrices), axis=0, weights=weights)
    )
    step, previous_norm = 1.0, np.inf
    for _ in range(_MAX_MEAN_ITERATIONS):
        root = _apply_matrix_function(np.sqrt, mean)
        inverse = np.linalg.inv(root)
        tangent_mean = np.average(
            _apply_matrix_function(np.log, inverse @ matrices @ inverse), axis=0, weights=weights
        )
        gradient_norm = float(np.linalg.norm(tangent_mean))
        if gradient_norm < _MEAN_TOLERANCE:
            break
        if gradient_norm > _MIN_CONTRACTION * previous_norm:  # The step overshot.
            step /= 2
        mean, previous_norm = (
            root @ _apply_matrix_function(np.exp, step * tangent_mean) @ root,
            gradient_norm,
        )
    return mean


def _apply_matrix_function(function: Callable[[Array], Array], matrices: Array) -> Array:
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.mT  # type: ignore[no-any-return]


# The kernels process a batch of pairs. Entry (i, j) of all matrices in the batch is one contiguous
# array with one lane per pair, so the scalar algorithms below compile to vector instructions.


@jit_inline
def _subtract_product(target: Array, left: Array, right: Array, count: int) -> None:
    for lane in range(count):
        target[lane] -= left[lane] * right[lane]


@jit_inline
def _multiply_lanes(target: Array, factor: Array, count: int) -> None:
    for lane in range(count):
        target[lane] *= factor[lane]


@jit_kernel
def _whiten_pairs(a: Array, b: Array, scale: Array, count: int) -> None:
    """Apply to `b` the congruence that takes `a` to the identity, by symmetric elimination."""
    size = len(a)
    for k in range(size):
        for lane in range(count):
            scale[lane] = 1 / np.sqrt(a[k, k, lane])
        for i in range(size):
            _multiply_lanes(b[k, i], scale, count)
            _multiply_lanes(b[i, k], scale, count)
        for i in range(k + 1, size):
            _multiply_lanes(a[i, k], scale, count)
            for j in range(k + 1, i + 1):
                _subtract_product(a[i, j], a[i, k], a[j, k], count)
            for j in range(size):
                _subtract_product(b[i, j], a[i, k], b[k, j], count)
            for j in range(size):
                _subtract_product(b[j, i], a[i, k], b[j, k], count)


@jit_kernel
def _diagonalize_matrices(m: Array, cosine: Array, sine: Array, count: int) -> None:
    """Rotate the lower triangle of `m` until it is diagonal: the cyclic Jacobi method."""
    for _ in range(_MAX_JACOBI_SWEEPS):
        unconverged_count = 0
        for p in range(len(m)):
            for q in range(p):
                pp, qq, pq = m[p, p], m[q, q], m[p, q]
                for lane in range(count):
                    half_difference, off_diagonal = (qq[lane] - pp[lane]) / 2, pq[lane]
                    unconverged_count += (
                        off_diagonal * off_diagonal > _JACOBI_TOLERANCE * pp[lane] * qq[lane]
                    )
                    radius = (
                        np.sqrt(half_difference * half_difference + off_diagonal * off_diagonal)
                        + 1e-300
                    )
                    tangent = off_diagonal / (
                        half_difference + radius
                        if half_difference >= 0
                        else half_difference - radius
                    )
                    cosine[lane] = 1 / np.sqrt(1 + tangent * tangent)
                    sine[lane] = tangent * cosine[lane]
                    pp[lane] -= tangent * off_diagonal
                    qq[lane] += tangent * off_diagonal
                    pq[lane] = 0
                for k in range(len(m)):
                    if k != p and k != q:
                        kp, kq = m[max(k, p), min(k, p)], m[max(k, q), min(k, q)]
                        for lane in range(count):
                            x, y = kp[lane], kq[lane]
                            kp[lane] = cosine[lane] * x - sine[lane] * y
                            kq[lane] = sine[lane] * x + cosine[lane] * y
        if unconverged_count == 0:
            break


@jit_kernel
def _compute_generalized_eigenvalues(a: Array, first: Array, b: Array, second: Array) -> Array:
    """Return (D, N): the eigenvalues of each pair, or NaN where `a` is not positive definite."""
    size, pair_count = a.shape[1], len(first)
    eigenvalues = np.empty((size, pair_count))
    left, right = (
        np.empty((size, size, _LANE_COUNT + _LANE_PADDING)),
        np.empty((size, size, _LANE_COUNT + _LANE_PADDING)),
    )
    cosine, sine = np.empty(_LANE_COUNT), np.empty(_LANE_COUNT)
    for start in range(0, pair_count, _LANE_COUNT):
        count = min(_LANE_COUNT, pair_count - start)
        for lane in range(count):
            a_index, b_index = first[start + lane], second[start + lane]
            for i in range(size):
                for j in range(size):
                    left[i, j, lane], right[i, j, lane] = a[a_index, i, j], b[b_index, i, j]
        _whiten_pairs(left, right, sine, count)
        _diagonalize_matrices(right, cosine, sine, count)
        for i in range(size):
            for lane in range(count):
                eigenvalues[i, start + lane] = right[i, i, lane]
    return eigenvalues
