"""The asv suite: a class for each row, with the size as its parameter."""

import re
import time
import warnings
from contextlib import ExitStack

from .memory import measure_peak_bytes
from .rows import ROWS


class _Benchmark:
    param_names = ("size",)
    timeout = 300
    repeat = (3, 30, 2.0)

    def setup(self, size):
        warnings.simplefilter("ignore")
        self.cleanup = ExitStack()
        self.case = self.row.make_case(size, self.cleanup)

    def teardown(self, _):
        self.cleanup.close()

    def time_call(self, _):
        self.case.call()

    def track_memory(self, _):
        self.case.call()
        return measure_peak_bytes(self.case.call, self.row.traced)

    track_memory.unit = "bytes"

    def track_error(self, _):
        """asv treats an increase as a regression, so a score is reported as its reciprocal."""
        if (quality := self.case.quality) is None:
            return float("nan")
        return float(quality.compute(self.case.call())) ** (1 if quality.lower_is_better else -1)


class _CompiledBenchmark(_Benchmark):
    def track_first_call(self, _):
        start = time.perf_counter()
        self.case.call()
        return time.perf_counter() - start

    track_first_call.unit = "seconds"


for _row in ROWS.values():
    _name = re.sub(r"\W+", "_", _row.name)
    _base = _Benchmark if _row.backend == "numpy" else _CompiledBenchmark
    globals()[_name] = type(_name, (_base,), {"row": _row, "params": [*_row.shapes]})
