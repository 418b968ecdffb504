"""Independent component analysis on NumPy, JAX and CuPy."""

import lazy_loader

__version__ = "0.5.0"
# The public names are in __init__.pyi, and load on first use: scikit-learn takes a second to
# import, which `ica-engine --help` should not pay.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
