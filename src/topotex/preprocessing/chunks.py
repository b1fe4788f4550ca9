"""A parallel loop over chunks of rows that are small enough for the CPU cache."""

from collections.abc import Callable

from topotex._core.parallel import map_row_bands

_CHUNK_PIXEL_COUNT = 65_536


def run_on_row_chunks(
    function: Callable[[slice], object], shape: tuple[int, ...], n_jobs: int | None
) -> None:
    """Call `function` with row slices that partition an image of `shape`.

    The slices depend on `shape` alone, so `n_jobs` cannot affect the rounding of a result.
    """
    height, width = shape[:2]
    chunk_height = max(_CHUNK_PIXEL_COUNT // max(width, 1), 1)
    tops = range(0, height, chunk_height)

    def run_band(band: slice) -> None:
        for top in tops[band]:
            function(slice(top, min(top + chunk_height, height)))

    if len(tops) > 1:
        map_row_bands(run_band, (len(tops), chunk_height * width), n_jobs)
    else:
        run_band(slice(None))
