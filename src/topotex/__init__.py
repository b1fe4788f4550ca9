"""Find, classify and segment textures from a few examples."""

import lazy_loader

from topotex._version import __version__ as __version__

# __init__.pyi lists the public names. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
