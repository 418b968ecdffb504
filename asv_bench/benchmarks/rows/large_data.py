"""Batch fits, stability analysis, MNE, streaming under a memory budget, and Dask."""

from functools import partial

import mne
import numpy as np

from ica_engine import ICA, FastICA, Infomax, fit_many, memory_budget, stability_sweep
from ica_engine.mne import clean, fit_ica, to_mne

from .. import data, peers, registry
from ..quality import make_amari_quality, make_information_quality
from ..registry import REAL, Case, Work, estimate_fit_work, make_shapes
from ..study_peer import clean_with_mne

add_row = partial(registry.register_row, "Many fits, MNE, streams and Dask")
fit_sklearn_eigh = partial(peers.fit_sklearn, whiten_solver="eigh")


def make_fit_many_case(estimator, ctx, n_recordings=30):
    seeds = range(n_recordings * ctx.seed, n_recordings * (ctx.seed + 1))
    recordings, mixings = zip(
        *(data.make_mixture(ctx.n_channels, ctx.n_samples, s) for s in seeds), strict=True
    )
    model = estimator(backend=ctx.backend)
    recordings32 = [X.astype(np.float32) for X in recordings]
    loops = {
        "scikit-learn": lambda: [*map(peers.fit_sklearn, recordings)],
        "scikit-learn, fastest": lambda: [*map(fit_sklearn_eigh, recordings32)],
    }
    if estimator is not FastICA:
        loops = {"python-picard": lambda: [peers.fit_picard(X, tol=1e-4) for X in recordings]}
    return Case(
        partial(fit_many, model, recordings),
        recordings[0].shape,
        Work(*(n_recordings * amount for amount in estimate_fit_work(recordings[0]))),
        slow_peers=loops,
        quality=make_amari_quality(np.array(mixings)),
    )


BATCH_SHAPES = make_shapes(large=(11, 5_300))
add_row(
    "fit_many, 30 of FastICA",
    partial(make_fit_many_case, FastICA),
    BATCH_SHAPES,
    device_sizes=["small", "large"],
)
add_row("fit_many, 30 of Infomax", partial(make_fit_many_case, Infomax), BATCH_SHAPES)


def make_bootstrap_case(ctx):
    X, mixing = ctx.get_data()
    resamples = np.random.default_rng(0).integers(len(X), size=(10, len(X)))
    return Case(
        partial(FastICA(n_restarts=10, bootstrap=True).fit, X),
        X.shape,
        estimate_fit_work(X, n_restarts=10),
        slow_peers={
            "scikit-learn": lambda: [peers.fit_sklearn(X[indices]) for indices in resamples]
        },
        quality=make_amari_quality(mixing),
    )


def make_sweep_case(ctx, component_counts=(2, 3, 4)):
    X, _ = ctx.get_data(data.make_low_rank_mixture)
    loop = [
        partial(fit_sklearn_eigh, X, seed, n_components=n)
        for n in component_counts
        for seed in range(5)
    ]
    return Case(
        partial(stability_sweep, FastICA(n_restarts=5), X, component_counts),
        X.shape,
        estimate_fit_work(X, max(component_counts), 5),
        slow_peers={"scikit-learn": lambda: [fit() for fit in loop]},
    )


def make_genes_case(ctx):
    X = data.load_genes().T

    def fit_robustica():
        from robustica import RobustICA

        return RobustICA(20, robust_runs=10, verbose=False).fit(X)

    call = partial(FastICA(20, n_restarts=10).fit, X)
    return Case(call, X.shape, estimate_fit_work(X, 20, 10), {"robustica": fit_robustica})


add_row("FastICA, 10 bootstrap draws", make_bootstrap_case)
add_row("FastICA, 10 restarts on genes", make_genes_case, REAL)
add_row("stability_sweep", make_sweep_case, make_shapes((11, 3_100)))


def make_mne_case(estimator, ctx, **method):
    if ctx.n_samples:
        info = mne.create_info(ctx.n_channels, 500, "eeg")
        raw = mne.io.RawArray(1e-5 * ctx.get_data()[0].T, info, verbose="error")
    else:
        raw = mne.io.read_raw(data.get_data_file("S001R03.edf"), preload=True, verbose="error")
        raw.filter(1, None, verbose="error")
    X, n = raw.get_data().T, ctx.n_channels or 20
    peer = mne.preprocessing.ICA(n, random_state=0, verbose="error", **method)
    return Case(
        partial(fit_ica, raw, estimator(n), verbose="error"),
        X.shape,
        estimate_fit_work(X, n),
        slow_peers={f"MNE, {method['method']}": partial(peer.fit, raw, verbose="error")},
        quality=make_information_quality(
            X[:50_000], lambda ica: ica.unmixing_matrix_ @ ica.pca_components_[:n]
        ),
    )


PICARD = {"method": "picard", "fit_params": {"ortho": False, "extended": True, "tol": 1e-4}}
add_row("mne.fit_ica, FastICA", partial(make_mne_case, FastICA, method="fastica"))
add_row("mne.fit_ica, FastICA on EEG", partial(make_mne_case, FastICA, method="fastica"), REAL)
add_row("mne.fit_ica, Infomax on EEG", partial(make_mne_case, Infomax, **PICARD), REAL)
add_row("mne.fit_ica, ICA on EEG", partial(make_mne_case, ICA, **PICARD), REAL)


def make_to_mne_case(ctx):
    import mne

    X = data.load_recording("EEG 64")
    model, info = FastICA().fit(X), mne.create_info(X.shape[1], 160, "eeg")
    return Case(partial(to_mne, model, info), X.shape, Work(model.mixing_.nbytes))


add_row("mne.to_mne", make_to_mne_case, REAL)


def make_clean_case(ctx):
    raw = mne.io.read_raw(data.get_data_file("eeglab_data.set"), preload=True, verbose="error")
    peers = {"MNE, picard and ICLabel": partial(clean_with_mne, raw)}
    return Case(partial(clean, raw), raw.get_data().T.shape, Work(raw.get_data().nbytes), peers)


add_row("mne.clean", make_clean_case, REAL)


def make_out_of_core_case(fit, ctx):
    X, mixing = ctx.get_data()
    in_memory = {"in memory": partial(FastICA().fit, X)}
    return Case(
        fit, X.shape, estimate_fit_work(X), baselines=in_memory, quality=make_amari_quality(mixing)
    )


def make_stream_case(ctx):
    np.save(path := ctx.make_directory() / "X.npy", ctx.get_data()[0])

    def fit():
        with memory_budget(4e6):
            return FastICA().fit(np.load(path, mmap_mode="r"))

    return make_out_of_core_case(fit, ctx)


def make_dask_case(on_cluster, ctx):
    import dask.array
    from distributed import Client, LocalCluster

    X = dask.array.from_array(ctx.get_data()[0], chunks=(-(-ctx.n_samples // 4), -1))
    if on_cluster:
        no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=no_dashboard
        )
        ctx.cleanup.enter_context(Client(ctx.cleanup.enter_context(cluster)))
        FastICA().fit(X := X.persist())  # the workers import the library
    return make_out_of_core_case(partial(FastICA().fit, X), ctx)


add_row("memory_budget, FastICA in 4 MB", make_stream_case)
add_row("FastICA, Dask threads", partial(make_dask_case, False))
add_row(
    "FastICA, 2 Dask workers",
    partial(make_dask_case, True),
    {"10x": make_shapes()["10x"]},
    traced=False,
)
