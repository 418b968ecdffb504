"""The estimators: they validate, whiten, solve, choose a restart, order and warn."""

import lazy_loader

from .._imports import import_without_stats

import_without_stats("sklearn.base")
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
