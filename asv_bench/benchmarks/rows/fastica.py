"""FastICA and its options against scikit-learn, and the moments pass that dominates a fit."""

from functools import partial

import numpy as np
from sklearn import decomposition

from ica_engine import FastICA, fastica
from ica_engine.backends.settings import configure_backend
from ica_engine.reductions.contrasts import Contrast
from ica_engine.reductions.moments.dispatch import Samples, compute_moments, to_pass_layout

from .. import data, peers, registry
from ..quality import select_quality
from ..registry import REAL, SIZES, Case, Work, estimate_fit_work, make_shapes

add_row = partial(registry.register_row, "FastICA and its options")
SKLEARN, SKLEARN_FASTEST = "scikit-learn", "scikit-learn, fastest"


def make_sklearn_case(X, mixing, ctx, n_restarts=1, **options):
    def fit_restarts(X, **settings):
        return [peers.fit_sklearn(X, seed, **options, **settings) for seed in range(n_restarts)]

    solver = "eigh" if len(X) > X.shape[1] else "svd"
    same_options = {SKLEARN: partial(fit_restarts, X)}
    fastest = {SKLEARN_FASTEST: partial(fit_restarts, X.astype(np.float32), whiten_solver=solver)}
    slow_peers = same_options | fastest if n_restarts > 1 else same_options if X.size > 1e7 else {}
    return Case(
        partial(FastICA(backend=ctx.backend, n_restarts=n_restarts, **options).fit, X),
        X.shape,
        estimate_fit_work(X, options.get("n_components"), n_restarts),
        peers={
            name: call for name, call in (same_options | fastest).items() if name not in slow_peers
        },
        slow_peers=slow_peers,
        quality=select_quality(X, mixing),
    )


def make_fit_factory(make_data=data.make_mixture, **options):
    return lambda ctx: make_sklearn_case(*ctx.get_data(make_data), ctx, **options)


def make_eeg_case(name, ctx):
    return make_sklearn_case(data.load_recording(name), None, ctx)


def make_function_case(ctx):
    X, _ = ctx.get_data(data.make_mixture)
    peer = {SKLEARN: partial(decomposition.fastica, X, random_state=0)}
    return Case(partial(fastica, X), X.shape, estimate_fit_work(X), peers=peer)


def make_genes_case(ctx):
    case = make_sklearn_case(data.load_genes(), None, ctx, n_components=10)
    case.quality = None  # the sources are unknown, and 63 samples are too few to estimate entropy
    return case


add_row("FastICA", make_fit_factory(), device_sizes=SIZES, min_speedup=3)
add_row("FastICA, 48 channels", make_fit_factory(), make_shapes(None, (48, 19_000)), min_speedup=3)
add_row(
    "FastICA, 96 channels",
    make_fit_factory(),
    make_shapes(None, (96, 23_000)),
    device_sizes=["large"],
    min_speedup=3,
)
for name in data.RECORDINGS:
    add_row(f"FastICA, {name}", partial(make_eeg_case, name), REAL, min_speedup=3)
add_row(
    "FastICA, deflation",
    make_fit_factory(algorithm="deflation"),
    device_sizes=["large"],
    min_speedup=3,
)
add_row("fastica", make_function_case)
add_row("FastICA, exp", make_fit_factory(fun="exp"), min_speedup=3)
add_row("FastICA, cube", make_fit_factory(fun="cube"), min_speedup=3)
add_row(
    "FastICA, 4 components",
    make_fit_factory(data.make_low_rank_mixture, n_components=4),
    make_shapes((11, 3_100)),
    min_speedup=3,
)
add_row(
    "FastICA, 30 restarts",
    make_fit_factory(n_restarts=30),
    make_shapes(large=(13, 23_000)),
    device_sizes=["large"],
    min_speedup=3,
)
low_rank_factory = make_fit_factory(data.make_low_rank_mixture, n_components=4)
add_row("FastICA, wide", low_rank_factory, make_shapes((310, 70), (3_100, 90)), min_speedup=2)
add_row(
    "FastICA, 1,100 channels", low_rank_factory, make_shapes(None, (1_100, 1_700)), min_speedup=2
)
add_row("FastICA, genes", make_genes_case, REAL, min_speedup=2)


def make_auto_count_case(ctx):
    X, _ = ctx.get_data(data.make_low_rank_mixture)

    def fit_peer():
        n_components = decomposition.PCA("mle").fit(X).n_components_
        return peers.fit_sklearn(X, 0, n_components=n_components)

    fit = partial(FastICA("auto", backend=ctx.backend).fit, X)
    return Case(fit, X.shape, estimate_fit_work(X, 4), peers={SKLEARN: fit_peer})


add_row(
    'FastICA, n_components="auto"', make_auto_count_case, make_shapes((40, 3_100), (100, 19_000))
)


def make_method_case(method, ctx):
    X, _ = ctx.get_data()
    model = FastICA().fit(X[:10_000])
    peer = decomposition.FastICA(max_iter=1).fit(X[:100])
    peer.components_, peer.mixing_, peer.mean_ = model.components_, model.mixing_, model.mean_
    function, peer_function, n_products = {
        "transform": (model.transform, peer.transform, ctx.n_channels),
        "inverse_transform": (model.inverse_transform, peer.inverse_transform, ctx.n_channels),
        "remove": (
            lambda X: model.remove(X, [0, 1]),
            lambda X: peer.inverse_transform(peer.transform(X) * (np.arange(ctx.n_channels) > 1)),
            4,
        ),
    }[method]
    work = Work(2 * X.nbytes, flops64=2 * X.size * n_products)
    return Case(
        ctx.bind_arrays(function, X),
        X.shape,
        work,
        {SKLEARN: partial(peer_function, X)},
        compare_results=True,
    )


add_row(
    "FastICA.transform", partial(make_method_case, "transform"), device_sizes=SIZES, min_speedup=1.5
)
add_row("FastICA.inverse_transform", partial(make_method_case, "inverse_transform"))
add_row("FastICA.remove", partial(make_method_case, "remove"), device_sizes=["large"])


def make_moments_case(ctx):
    rng, n_channels = np.random.default_rng(ctx.seed), ctx.n_channels
    whitened = to_pass_layout(
        rng.standard_normal((n_channels, ctx.n_samples), np.float32), np.float32
    )
    Z = rng.standard_normal((n_channels, ctx.n_samples), np.float32)
    W = np.linalg.qr(rng.normal(size=(n_channels, n_channels)))[0].astype(np.float32)

    def run_pass():
        with configure_backend(whitened, n_channels):
            return compute_moments(Samples(whitened), W, Contrast()).mean_g_z

    work = Work(Z.nbytes, 4 * n_channels * Z.size)
    baselines = {"NumPy": lambda: np.tanh(W @ Z) @ Z.T}
    return Case(run_pass, Z.T.shape, work, baselines=baselines)


for n in 32, 64, 128, 256:
    add_row(
        f"moments pass, {n} channels",
        make_moments_case,
        {"large": (n, 130_000)},
        max_roofline_ratio=2,
    )
