"""`MixtureICA` and its plot."""

from functools import partial

import numpy as np

from ica_engine import ICA, MixtureICA, metrics

from .. import data
from ..registry import SMALL, Case, Quality, Work, estimate_fit_work, make_shapes
from .estimators import add_row
from .plots import add_row as add_plot_row
from .plots import make_result_case

SHAPES = make_shapes(large=(8, 60_000))


def make_two_regimes(n_channels, n_samples, seed):
    """Return the samples, whose halves have different mixing matrices, and those matrices."""
    halves = [data.make_laplace_mixture(n_channels, n_samples // 2, 2 * seed + i) for i in (0, 1)]
    return np.vstack([X for X, _ in halves]), [mixing for _, mixing in halves]


def make_fit_case(ctx):
    X, mixings = ctx.get_data(make_two_regimes)

    def compute_worst_amari(fitted):
        is_baseline = isinstance(fitted, list)
        matrices = [model.components_ for model in fitted] if is_baseline else fitted.components_
        return max(min(metrics.amari_index(W, A) for W in matrices) for A in mixings)

    return Case(
        partial(MixtureICA(backend=ctx.backend).fit, X),
        X.shape,
        estimate_fit_work(X, n_restarts=2),
        baselines={"ICA on each half": lambda: [ICA().fit(half) for half in np.split(X, 2)]},
        quality=Quality("Amari", compute_worst_amari),
    )


def make_predict_case(ctx):
    X, _ = ctx.get_data(make_two_regimes)
    call = partial(MixtureICA().fit(X).predict_proba, X, smooth=101)
    return Case(call, X.shape, Work(X.nbytes, flops64=4 * X.size * ctx.n_channels))


def predict_probabilities(ctx):
    X, _ = ctx.get_data(make_two_regimes)
    return [MixtureICA().fit(X).predict_proba(X)]


add_row("MixtureICA", make_fit_case, SHAPES, device_sizes=["large"])
add_row("MixtureICA.predict_proba", make_predict_case, SHAPES)
plot_case = partial(make_result_case, "model_probabilities", predict_probabilities)
add_plot_row("plot.model_probabilities", plot_case, SMALL)
