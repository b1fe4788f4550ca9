"""Release of freed memory between the stages of feature extraction."""

import ctypes
import platform

_MIN_PIXEL_COUNT = 2_000_000  # Below this, faulting the pages in again is the greater cost.


def release_freed_memory(pixel_count: int, plane_count: int) -> None:
    """Return free heap pages to the system, for a large image with several texture planes.

    glibc keeps freed blocks in the arena of each thread, where larger arrays cannot reuse them.
    """
    if plane_count > 1 and pixel_count >= _MIN_PIXEL_COUNT and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
