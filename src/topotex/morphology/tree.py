"""The tree of shapes of a gray image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topotex._core.arrays import Array, convert_to_gray
from topotex._core.errors import TopotexError
from topotex.io.image import ImageLike, as_image
from topotex.morphology import attributes
from topotex.morphology._build import build_tree
from topotex.morphology.levels import encode_levels


@dataclass(frozen=True, eq=False)
class TreeOfShapes:
    """The shapes of an image, nested by inclusion.

    Node 0 is the root and is its own parent. Every other node has a higher index than its parent.

    Attributes
    ----------
    parent : (N,) int32
        The index of each node's parent.
    level : (N,), in the image's dtype
        The gray value of each node.
    node_of_pixel : (H, W) int32
        The smallest shape that contains each pixel.
    """

    parent: Array
    level: Array
    node_of_pixel: Array

    def __len__(self) -> int:
        return len(self.parent)

    @cached_property
    def moments(self) -> Array:
        """(N, 6) float64: area, centroid (y, x) and inertia (yy, xy, xx), holes included.

        Pixels are treated as unit squares, which adds 1/12 to yy and xx.
        """
        return attributes.compute_moments(self.parent, self.node_of_pixel)

    @cached_property
    def area(self) -> Array:
        """(N,) int64: the pixel count of each shape, holes included."""
        return attributes.compute_areas(self.parent, self.node_of_pixel)

    @property
    def elongation(self) -> Array:
        """(N,) in (0, 1]: the ratio of the inertia's eigenvalues. It is 1 for a disk."""
        return self._shape_factors[0]  # type: ignore[no-any-return]

    @property
    def compactness(self) -> Array:
        """(N,) in (0, 1]: the area divided by that of the ellipse with the same inertia."""
        return self._shape_factors[1]  # type: ignore[no-any-return]

    @cached_property
    def _shape_factors(self) -> Array:
        return attributes.compute_shape_factors(self.moments)

    @property
    def polarity(self) -> Array:
        """(N,) int8: 1 for a shape brighter than its parent, -1 for a darker, 0 for the root."""
        parent_level = self.level[self.parent]
        return (self.level > parent_level).astype(np.int8) - (self.level < parent_level)

    def reconstruct(self) -> Array:
        """Convert the tree back to an image.

        Returns
        -------
        image : (H, W), in the dtype of `level`
            The level of the smallest shape that contains each pixel.

        Examples
        --------
        >>> tree_of_shapes(np.array([[1, 5, 2]])).reconstruct().tolist()
        [[1, 5, 2]]
        """
        return self.level[self.node_of_pixel]

    def filter(self, keep: Array) -> TreeOfShapes:
        """Remove shapes, and assign their pixels and children to the nearest kept ancestor.

        Parameters
        ----------
        keep : (N,) bool
            True for the shapes to keep. The root is always kept.

        Returns
        -------
        tree : TreeOfShapes
            A new tree, whose nodes are renumbered in the same order.

        Raises
        ------
        TopotexError
            If `keep` is not a boolean array with one element for each shape.

        Examples
        --------
        >>> tree = tree_of_shapes(np.pad([[7, 0, 3, 3]], 1))
        >>> tree.filter(tree.area > 1).reconstruct()[1].tolist()
        [0, 0, 0, 3, 3, 0]
        """
        keep = np.array(keep)
        if keep.dtype != bool or keep.shape != self.parent.shape:
            raise TopotexError(
                f"keep must be a boolean array of shape {self.parent.shape}, "
                f"got {keep.dtype} of shape {keep.shape}"
            )
        keep[0] = True
        kept, parent, node_of_pixel = attributes.prune_tree(self.parent, self.node_of_pixel, keep)
        return TreeOfShapes(parent, self.level.take(kept), node_of_pixel)


def tree_of_shapes(image: ImageLike, *, n_jobs: int | None = -1) -> TreeOfShapes:
    """Build the tree of shapes, or topographic map, of a gray image.

    A shape is a connected component of an upper level set (8-connected) or of a lower level set
    (4-connected), with its holes filled. The image is padded with the lower median of its border.

    Parameters
    ----------
    image : (H, W) array of any integer or float dtype, path or Image
        A color image is converted to its luminance.
    n_jobs : int
        Maximum thread count; -1 allows all cores. The floodings use at most two threads.

    Returns
    -------
    tree : TreeOfShapes
        The shapes, with their attributes.

    Raises
    ------
    TopotexError
        If `image` is invalid or contains NaN.

    Examples
    --------
    >>> image = np.zeros((5, 5), np.uint8)
    >>> image[1:4, 1:4] = 9
    >>> image[2, 2] = 4
    >>> tree = tree_of_shapes(image)
    >>> tree.parent.tolist(), tree.level.tolist(), tree.area.tolist()
    ([0, 0, 1], [0, 9, 4], [25, 9, 1])
    >>> int(tree.filter(tree.area > 1).reconstruct()[2, 2])
    9
    """
    gray = convert_to_gray(as_image(image).pixels)
    if gray.dtype.kind == "f" and np.isnan(gray).any():
        raise TopotexError(
            "image contains NaN, which cannot be ordered: replace it with a gray value"
        )
    levels, values = encode_levels(gray)
    parent, level, node_of_pixel = build_tree(levels, len(values), n_jobs)
    return TreeOfShapes(parent, values[level], node_of_pixel)
