"""The GPU benchmarks, run on the CPU so that they stay tested without a GPU."""

import re
import sys
import time

import numpy as np

from asv_bench import gpu_fits, gpu_proof


def test_moments_benchmark_matches_the_unfused_baseline():
    summary, _ = gpu_proof.benchmark_moments(np, lambda g, axis: np.sum(g * g, axis), 3, 1000, 2)
    assert float(re.search(r"error (\S+)\)", summary)[1]) < 1e-5


def test_histogram_benchmark_matches_histogram2d():
    summary, _ = gpu_proof.benchmark_histograms(np, 1000, 2)
    assert float(re.search(r"error (\S+)\)", summary)[1]) < 1e-5


def test_restart_benchmarks_report_error_and_speedup():
    summary, _ = gpu_proof.benchmark_restarts(np, 4, 20_000, 2)
    assert float(re.search(r"index (\S+)\)", summary)[1]) < 0.02
    assert re.match(r"[\d.]+× ", gpu_proof.benchmark_vmap("cpu", 1000, 2)[0])


def test_run_command_reports_a_nonzero_exit_status():
    arguments = [sys.executable, "-c", "print('3 errors'); raise SystemExit(1)"]
    assert gpu_proof.run_command(arguments, time.monotonic() + 60) == ("3 errors", False)


def test_fit_table_has_a_time_in_each_requested_column(capsys):
    assert gpu_fits.print_table(np, ["fastica-3"], ["host", "numpy"])
    name, *cells = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert name == "fastica-3"
    assert [float(cell) > 0 for cell in cells] == [True] * 4


def test_wide_mixture_has_laplace_sources():
    X, mixing = gpu_fits.make_wide_mixture(np, 3, 40_000)
    np.testing.assert_allclose(np.mean(np.abs(X @ mixing), axis=0), 1, atol=0.03)
