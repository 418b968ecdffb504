"""Imports of scikit-learn and `scipy.signal` without `scipy.stats`, which doubles their time.

This changes `sys.modules`, so it is only for the command's own process.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

_STATS = "scipy.stats"


def import_without_stats(name: str) -> Any:
    """Import and return the module `name`. SciPy imports `scipy.stats` on its first use instead.

    scikit-learn runs `import scipy.stats`, and `scipy.signal` imports `scoreatpercentile` from it,
    each for one function. A placeholder in `sys.modules` satisfies both for the duration of the
    import. Access to any other attribute replaces it with the real module.
    """
    if name in sys.modules or _STATS in sys.modules or not (spec := find_spec(_STATS)):
        return import_module(name)

    def remove_placeholder() -> None:
        if sys.modules.get(_STATS) is placeholder:
            del sys.modules[_STATS]

    def load_attribute(attribute: str) -> Any:
        remove_placeholder()
        return getattr(import_module(_STATS), attribute)

    def forward_percentile(*args: Any, **kwargs: Any) -> Any:
        return load_attribute("scoreatpercentile")(*args, **kwargs)

    placeholder = sys.modules[_STATS] = module_from_spec(spec)
    vars(placeholder).update(__getattr__=load_attribute, scoreatpercentile=forward_percentile)
    try:
        return import_module(name)
    finally:
        remove_placeholder()
