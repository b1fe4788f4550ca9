"""Identify the feature blocks of descriptor rows from their width and content."""

from typing import Any

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.features.image.config import METHODS, FeatureConfig
from topotex.features.image.projections import load_bundled_arrays

_CHECKED_ROW_COUNT = 64  # Rows whose content is inspected.
_UNIT_NORM_TOLERANCE = 0.01
_NEAR_WIDTH_TOLERANCE = 0.03  # Relative. Such a width is a descriptor with lost or added columns.
_MIN_COMPARED_COLUMN_COUNT = 32
_MIN_DESCRIPTOR_CORRELATION = 0.8  # Of the leading columns with the mean descriptor.


def infer_config(rows: Array, method: str) -> FeatureConfig | None:
    """Return the blocks of (N, D) `rows` of `method`, or None if `rows` are not of that method.

    Rows of "extended" may have only the core columns, or be followed by backbone tokens.
    """
    config, width = METHODS[method], rows.shape[1]
    if width == config.size or method != "extended":
        return config if width == config.size else None
    if width == (core := config.truncate_after("coarseness")).size:
        return core
    token_size, remainder = divmod(width - config.size, 2)
    if token_size < 2 or remainder:
        return None
    tokens = rows[:_CHECKED_ROW_COUNT, config.size :].reshape(-1, token_size)
    has_unit_norm = np.allclose(np.linalg.norm(tokens, axis=1), 1, atol=_UNIT_NORM_TOLERANCE)
    return config.with_tokens(token_size, None) if has_unit_norm else None


def require_config(rows: Array, method: str) -> FeatureConfig:
    """Return `infer_config(rows, method)`, or raise an error that names the expected width."""
    if (config := infer_config(rows, method)) is not None:
        return config
    for other in METHODS:
        if infer_config(rows, other):
            raise TopotexError(
                f"X has the {rows.shape[1]} columns of method={other!r}, but method is "
                f"{method!r}: use one method for both"
            )
    raise TopotexError(
        f"X has {rows.shape[1]} columns, but the rows of method={method!r} have "
        f"{METHODS[method].size}: pass them as `describe` returned them, or use "
        "method=None for plain vectors"
    )


def resembles_descriptors(rows: Array) -> bool:
    """Return whether `rows` are descriptors of any method, possibly with lost or added columns."""
    width, extended = rows.shape[1], METHODS["extended"]
    sizes = [extended.block_slices["coarseness"].stop, *(c.size for c in METHODS.values())]
    if any(abs(width - size) <= _NEAR_WIDTH_TOLERANCE * size for size in sizes):
        return True
    expected = load_bundled_arrays()["shapes.centre"][:width]
    actual = rows[:_CHECKED_ROW_COUNT, : len(expected)].mean(axis=0)
    if width < _MIN_COMPARED_COLUMN_COUNT or not actual.std():
        return False
    return bool(np.corrcoef(actual, expected)[0, 1] > _MIN_DESCRIPTOR_CORRELATION)


def validate_rows(X: Any) -> Array:
    """Return `X` as a finite (N, D) float32 array, without a copy if it is one."""
    try:
        rows = np.asarray(X, np.float32)
    except (TypeError, ValueError) as error:
        raise TopotexError(f"X must be an (N, D) array of numbers: {error}") from error
    if rows.ndim != 2 or not rows.shape[1]:
        raise TopotexError(f"X must have shape (N, D), got {rows.shape}")
    if rows.size and not np.isfinite([rows.min(), rows.max()]).all():
        raise TopotexError("X must contain only finite numbers")
    return rows
