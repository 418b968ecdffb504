"""ComplexICA."""

from functools import partial

import ica_engine
from ica_engine import metrics
from ica_engine.backends.arrays import to_host

from .. import radio, registry
from ..registry import Case, Quality, estimate_fit_work, make_shapes


def make_complex_case(ctx):
    X, mixing = ctx.get_data(radio.make_radio_mixture)
    n_sources, model = mixing.shape[1], ica_engine.ComplexICA(backend=ctx.backend)

    def compute_amari_index(result):
        return metrics.amari_index(to_host(getattr(result, "components_", result)), mixing)

    return Case(
        partial(model.fit, X),
        X.shape,
        estimate_fit_work(X.view(float)),
        slow_peers={"noncircular FastICA": partial(radio.fit_noncircular_fastica, X, n_sources)},
        quality=Quality("Amari", compute_amari_index),
    )


registry.register_row(
    "Other estimators",
    "ComplexICA",
    make_complex_case,
    make_shapes((3, 3_100), (6, 20_000)),
    device_sizes=("small", "large"),
)
