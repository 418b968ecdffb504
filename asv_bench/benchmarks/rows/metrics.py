"""Separation and non-Gaussianity metrics."""

from functools import partial

import numpy as np
from scipy import stats
from scipy.optimize import linear_sum_assignment

from ica_engine import metrics
from ica_engine.backends.arrays import to_host

from .. import registry
from ..registry import Case, Quality, Work, estimate_io_work, make_shapes

add_row = partial(registry.register_row, "Measures")


def make_estimates(n_channels, n_samples, seed):
    """Return source estimates with slight crosstalk and noise, and the true sources."""
    rng = np.random.default_rng(seed)
    S = rng.laplace(size=(n_samples, n_channels))
    crosstalk = np.eye(n_channels) + 0.05 * rng.normal(size=(n_channels, n_channels))
    return S @ crosstalk + rng.uniform(-0.05, 0.05, size=S.shape), S


def run_bss_eval(name, n_taps, estimates, S):
    import fast_bss_eval.numpy as fast
    from mir_eval.separation import bss_eval_sources

    if name == "sdr":
        return fast.si_sdr(S, estimates) if n_taps == 1 else fast.sdr(S, estimates, n_taps)
    evaluate = fast.si_bss_eval_sources if n_taps == 1 else bss_eval_sources
    return evaluate(S, estimates)[["sdr", "sir", "sar"].index(name)]


def compute_matched_correlations(estimates, S):
    correlations = abs(np.corrcoef(S, estimates)[: len(S), len(S) :])
    return correlations[linear_sum_assignment(-correlations)]


def compute_r_sn(estimates, S):
    return -10 * np.log10(1 - compute_matched_correlations(estimates, S) ** 2)


def compute_snr(estimates, S):
    return -10 * np.log10(2 - 2 * compute_matched_correlations(estimates, S))


def make_comparison_factory(metric, peer, peer_function, role="peers"):
    def make_case(ctx):
        estimates, S = ctx.get_data(make_estimates)
        comparison = {peer: partial(peer_function, estimates.T.copy(), S.T.copy())}
        work = Work(2 * S.nbytes, flops64=2 * S.size * ctx.n_channels)
        return Case(
            ctx.bind_arrays(metric, estimates, S),
            S.shape,
            work,
            compare_results=True,
            **{role: comparison},
        )

    return make_case


AUDIO_SHAPES = make_shapes((2, 3_100), (3, 41_000))
for name in "sdr", "sir", "sar":
    factory = make_comparison_factory(
        getattr(metrics, name), "fast-bss-eval", partial(run_bss_eval, name, 1)
    )
    add_row(f"metrics.{name}", factory, device_sizes=["large"] if name == "sdr" else ())
for name, peer, role in ("sdr", "fast-bss-eval", "peers"), ("sir", "mir_eval", "slow_peers"):
    metric = partial(getattr(metrics, name), filter_length=512)
    factory = make_comparison_factory(metric, peer, partial(run_bss_eval, name, 512), role)
    add_row(f"metrics.{name}, 512 taps", factory, AUDIO_SHAPES)
add_row("metrics.snr", make_comparison_factory(metrics.snr, "NumPy", compute_snr, "baselines"))
add_row("metrics.r_sn", make_comparison_factory(metrics.r_sn, "NumPy", compute_r_sn, "baselines"))


def estimate_negentropy(X):
    return np.log(2 * np.pi * np.e * X.var(axis=0)) / 2 - stats.differential_entropy(X)


def estimate_information_reduction(X, W):
    before, after = (stats.differential_entropy(signals).sum() for signals in (X, X @ W.T))
    return (before - after + np.linalg.slogdet(W)[1]) / np.log(2)


def make_statistic_case(metric, peer_function, expected, ctx):
    """Estimate a statistic of Laplace samples whose true value is `expected`."""
    S = ctx.get_data(make_estimates)[1]
    error = Quality("error", lambda estimates: abs(to_host(estimates) - expected).mean())
    return Case(
        ctx.bind_arrays(metric, S),
        S.shape,
        estimate_io_work(S),
        {"SciPy": partial(peer_function, S)},
        quality=error,
    )


def make_information_case(ctx):
    X, mixing = ctx.get_data()
    W = np.linalg.inv(mixing)
    call = ctx.bind_arrays(metrics.mutual_information_reduction, X, W)
    peer = {"SciPy": partial(estimate_information_reduction, X, W)}
    return Case(call, X.shape, estimate_io_work(X), slow_peers=peer, compare_results=True)


add_row(
    "metrics.kurtosis",
    partial(make_statistic_case, metrics.kurtosis, stats.kurtosis, 3),
    device_sizes=["large"],
)
add_row(
    "metrics.negentropy",
    partial(make_statistic_case, metrics.negentropy, estimate_negentropy, np.log(np.pi / np.e) / 2),
    device_sizes=["large"],
)
add_row("metrics.mutual_information_reduction", make_information_case)


def compute_amari_index(W, A):
    P = abs(W @ A)
    return sum((P.sum(axis) / P.max(axis) - 1).sum() for axis in (0, 1)) / (2 * (P.size - len(P)))


def compute_rank_and_determinant(W, A):
    return np.linalg.matrix_rank(P := W @ A, rtol=1e-3), np.linalg.det(P)


def make_matrix_case(metric, formula, ctx):
    W, A = np.random.default_rng(ctx.seed).normal(size=(2, ctx.n_channels, ctx.n_channels))
    work = Work(2 * W.nbytes, flops64=2 * ctx.n_channels**3)
    return Case(partial(metric, W, A), W.shape, work, baselines={"NumPy": partial(formula, W, A)})


MATRIX_SHAPES = {"small": (5, 5), "large": (96, 96)}
for metric, formula in {
    metrics.amari_index: compute_amari_index,
    metrics.global_matrix_test: compute_rank_and_determinant,
}.items():
    add_row(f"metrics.{metric.__name__}", partial(make_matrix_case, metric, formula), MATRIX_SHAPES)
