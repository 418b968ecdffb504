"""The benchmark rows, by topic. A row's name starts with the API or command that it measures."""

from ..registry import ROWS as ROWS

# isort: off
from . import fastica, estimators, large_data, witness_bearing, metrics, files, plots  # noqa: F401
from . import convolutive  # noqa: F401
from . import mixture  # noqa: F401
from . import complex_ica  # noqa: F401
