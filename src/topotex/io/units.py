"""Length and time units. Lengths are in micrometers throughout the library."""

import math
import re

from topotex._core.errors import TopotexError

MICROMETERS_PER_UNIT = {
    **dict.fromkeys(["pm", "picometer"], 1e-6),
    **dict.fromkeys(["Å", "\N{ANGSTROM SIGN}", "angstrom", "Angstrom"], 1e-4),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-3),
    **dict.fromkeys(["um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m"], 1.0),
    **dict.fromkeys(["micron", "microns", "micrometer", "micrometre", "micrometers"], 1.0),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["ft", "foot"], 304_800.0),
    **dict.fromkeys(["in", "inch"], 25_400.0),
    **dict.fromkeys(["m", "meter", "metre"], 1e6),
    **dict.fromkeys(["km", "kilometer"], 1e9),
}
SECONDS_PER_UNIT = {
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["s", "sec", "second"], 1.0),
    **dict.fromkeys(["min", "minute"], 60.0),
    **dict.fromkeys(["h", "hour"], 3600.0),
}


def parse_length(text: str) -> float:
    """Convert `text`, such as "0.25", "40nm" or "0.5 m", to micrometers (the default unit).

    >>> parse_length("40nm"), parse_length("0.25")
    (0.04, 0.25)
    """
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:[eE][-+]?\d+)?)\s*(\S*)\s*", text)
    length = float(match[1]) * MICROMETERS_PER_UNIT.get(match[2] or "um", 0) if match else 0
    if not 0 < length < math.inf:
        raise TopotexError(
            f"{text!r} is not a length: expected a number and nm, um, mm, cm or m, as in 0.25um"
        )
    return length
