"""Co-saliency maps, masks and object-aware image distances, on Dask, into Zarr."""

import lazy_loader

__version__ = "0.2.0"

# The names in `__init__.pyi` load on first use, so that `cosal --help` waits for none of them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
