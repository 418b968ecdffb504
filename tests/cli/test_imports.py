"""Deferred imports. Each test runs in a subprocess, because it depends on `sys.modules`."""

import subprocess
import sys

FIT_THEN_USE_STATS = """
import sys, numpy as np, ica_engine
from ica_engine.cli._imports import import_without_stats

import_without_stats("sklearn.base")
ica_engine.FastICA().fit(np.random.default_rng(0).laplace(size=(999, 2)))
signal = import_without_stats("scipy.signal")
assert not {"scipy.stats", "scipy.stats._stats_py"} & set(sys.modules)

from sklearn.utils import fixes

assert fixes.scipy.stats.norm.cdf(0) == 0.5
peaks = signal.find_peaks_cwt(np.exp(-0.02 * (np.arange(99) - 40) ** 2), np.arange(1, 9))
assert 40 in peaks
"""
IMPORT_MODULE_THAT_USES_STATS = """
import sys
from ica_engine.cli._imports import import_without_stats

assert import_without_stats("uses_stats").norm is sys.modules["scipy.stats"].norm
assert "norm" in vars(sys.modules["scipy.stats"])
"""


def test_fit_defers_scipy_stats_until_first_use():
    subprocess.run([sys.executable, "-c", FIT_THEN_USE_STATS], check=True)


def test_module_that_uses_scipy_stats_at_import_gets_the_real_one(tmp_path):
    (tmp_path / "uses_stats.py").write_text("from scipy.stats import norm\n")
    program = f"import sys; sys.path.append({str(tmp_path)!r})\n{IMPORT_MODULE_THAT_USES_STATS}"
    subprocess.run([sys.executable, "-c", program], check=True)
