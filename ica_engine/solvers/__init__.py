"""Pure, batched functions that also run under `jax.jit` and `jax.vmap`.

They neither validate their input nor warn: the estimators do that.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
