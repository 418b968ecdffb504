"""The estimators other than FastICA, and the solvers."""

import pickle
from functools import partial

import numpy as np
import scipy.linalg
from sklearn.decomposition import PCA, fastica

import ica_engine
from ica_engine import metrics, solvers

from .. import data, peers, registry
from ..genetic import compute_reference_dependence
from ..quality import make_amari_quality, select_quality
from ..registry import (
    REAL,
    SMALL,
    Case,
    Quality,
    Work,
    estimate_fit_work,
    estimate_io_work,
    make_shapes,
)

add_row = partial(registry.register_row, "Other estimators")
add_solver = partial(registry.register_row, "Solvers")
DEVICE_SIZES = ("small", "large")
SLOW_PEERS = ("otica", "python-picard", "coroICA", "SciPy", "by hand")


def make_fit_factory(name, make_data, peer_fits, **options):
    def make_case(ctx):
        X, mixing = ctx.get_data(make_data)
        model = getattr(ica_engine, name)(backend=ctx.backend, **options)
        work = estimate_fit_work(X, options.get("n_components"))
        case = Case(partial(model.fit, X), X.shape, work, quality=select_quality(X, mixing))
        for peer, call in peer_fits.items():
            if peer != "pyRiemann" or X.shape[1] < 8:  # it rotates one pair at a time
                (case.slow_peers if peer in SLOW_PEERS else case.peers)[peer] = partial(call, X)
        return case

    return make_case


def load_eeg(*_):
    return data.load_recording("EEG 32"), None


def make_diagonalization_peers(compute_matrices, **diagonalizers):
    return {
        name: partial(peers.fit_joint_diagonalization, compute_matrices, diagonalize)
        for name, diagonalize in diagonalizers.items()
    }


def make_picard_peer(**options):
    return {"python-picard": partial(peers.fit_picard, tol=1e-4, **options)}


fit_sklearn_cube = partial(peers.fit_sklearn, fun="cube", whiten_solver="eigh")
DIAGONALIZERS = {"coroICA": peers.run_uwedge, "pyRiemann": peers.run_rjd}
JADE_PEERS = make_diagonalization_peers(peers.compute_cumulants, **DIAGONALIZERS)
SOBI_PEERS = make_diagonalization_peers(peers.compute_autocovariances, **DIAGONALIZERS)
QNDIAG_PEER = make_diagonalization_peers(peers.compute_cell_covariances, qndiag=peers.run_qndiag)
for name, make_data, peer_fits in [
    ("ICA", data.make_mixture, {"otica": peers.fit_otica}),
    ("Infomax", data.make_mixture, make_picard_peer()),
    ("JADE", data.make_mixture, JADE_PEERS),
    ("SOBI", data.make_resonant_mixture, SOBI_PEERS),
    ("TimeFrequencyICA", data.make_resonant_mixture, QNDIAG_PEER),
    ("KurtosisICA", data.make_mixture, {"scikit-learn": fit_sklearn_cube}),
]:
    # qndiag needs 8 STFT frames.
    shapes = make_shapes((5, 4_700)) if name == "TimeFrequencyICA" else make_shapes()
    add_row(name, make_fit_factory(name, make_data, peer_fits), shapes, device_sizes=DEVICE_SIZES)
    eeg_peers = make_picard_peer() if name == "ICA" else peer_fits
    add_row(f"{name}, EEG 32", make_fit_factory(name, load_eeg, eeg_peers), REAL)

for title, name, make_data, picard_options, options in [
    ("4 components", "ICA", data.make_low_rank_mixture, {"n_components": 4}, {"n_components": 4}),
    ("orthogonal", "Infomax", data.make_mixture, {"ortho": True}, {"orthogonal": True}),
    (
        "not extended",
        "Infomax",
        data.make_laplace_mixture,
        {"extended": False},
        {"extended": False},
    ),
]:
    factory = make_fit_factory(name, make_data, make_picard_peer(**picard_options), **options)
    add_row(f"{name}, {title}", factory)

genetic_factory = make_fit_factory(
    "GeneticICA", data.make_mixture, {"SciPy": peers.fit_differential_evolution}
)
add_row(
    "GeneticICA", genetic_factory, make_shapes((2, 3_100), (2, 19_000)), device_sizes=DEVICE_SIZES
)
subband_factory = make_fit_factory(
    "SubbandICA", data.make_drifting_mixture, {"by hand": peers.fit_per_band}
)
add_row("SubbandICA", subband_factory, make_shapes((3, 3_100), (7, 23_000)), device_sizes=["large"])


def make_overcomplete_case(ctx):
    X, sources = ctx.get_data(data.make_tone_mixture)
    model = ica_engine.OvercompleteICA(ctx.n_channels + 1, backend=ctx.backend)
    return Case(
        partial(model.fit_transform, X),
        X.shape,
        estimate_io_work(X, sources),
        {"k-means and masks": partial(peers.separate_by_masking, X, ctx.n_channels + 1)},
        quality=Quality("dB", lambda estimates: metrics.sdr(estimates, sources).mean(), False),
    )


add_row(
    "OvercompleteICA.fit_transform",
    make_overcomplete_case,
    make_shapes((2, 13_000), (3, 41_000)),
    device_sizes=DEVICE_SIZES,
)


def make_qsvd_case(X, y, ctx):
    model = ica_engine.QSVD(backend=ctx.backend)
    return Case(
        lambda: np.sort(model.fit(X, y).std_ratios_),
        X.shape,
        estimate_fit_work(X, n_restarts=0),
        {"SciPy": lambda: np.sqrt(scipy.linalg.eigh(np.cov(X[y].T), np.cov(X[~y].T))[0])},
        compare_results=True,
    )


def make_telescope_case(ctx):
    records = np.loadtxt(data.get_data_file("magic04.data"), str, delimiter=",")
    return make_qsvd_case(records[:, :10].astype(float), records[:, 10] == "g", ctx)


add_row(
    "QSVD",
    lambda ctx: make_qsvd_case(*ctx.get_data(data.make_two_classes), ctx),
    device_sizes=DEVICE_SIZES,
)
add_row("QSVD, telescope", make_telescope_case, REAL)


def make_serialization_case(time_loading, ctx):
    model, directory = (ica_engine.FastICA().fit(ctx.get_data()[0]), ctx.make_directory())
    model_path, pickle_path = directory / "model.npz", directory / "model.pickle"
    calls = [lambda: model.save(model_path), lambda: pickle_path.write_bytes(pickle.dumps(model))]
    for call in calls:
        call()
    if time_loading:
        calls = [
            lambda: ica_engine.load(model_path),
            lambda: pickle.loads(pickle_path.read_bytes()),
        ]
    work = estimate_io_work(model.components_, model.mixing_)
    return Case(calls[0], model.mixing_.shape, work, baselines={"pickle": calls[1]})


add_row("FastICA.save", partial(make_serialization_case, False), SMALL)
add_row("load", partial(make_serialization_case, True), SMALL)


def whiten_full_rank(X):
    return solvers.whiten(X, X.shape[1])


def make_whiten_case(ctx):
    X, _ = ctx.get_data()
    call = ctx.bind_arrays(whiten_full_rank, X, jit=True)
    work = Work(2 * X.nbytes, flops64=3 * X.size * ctx.n_channels)
    pca = partial(PCA(whiten=True, svd_solver="covariance_eigh").fit_transform, X)
    baselines = {"NumPy": partial(peers.whiten_data, X)}
    return Case(call, X.shape, work, {"scikit-learn": pca}, baselines=baselines)


def make_solver_case(name, ctx):
    X, mixing = ctx.get_data()
    whitened, whitening = peers.whiten_data(X)
    Z, initial_unmixing = np.ascontiguousarray(whitened.T), np.eye(ctx.n_channels)
    call = ctx.bind_arrays(getattr(solvers, name), Z, initial_unmixing, jit=True)
    case = Case(
        lambda: call().unmixing,
        Z.shape,
        estimate_fit_work(Z),
        quality=make_amari_quality(whitening @ mixing),
    )
    if name == "fastica":
        peer = partial(fastica, Z, whiten=False, w_init=initial_unmixing, compute_sources=False)
        case.slow_peers = {"scikit-learn": lambda: peer()[1]}
    else:
        case.slow_peers = {"python-picard": partial(peers.fit_picard, Z, whiten=False, tol=1e-4)}
    return case


def make_dependence_case(ctx):
    Z = solvers.whiten(ctx.get_data()[0]).white
    candidates = np.random.default_rng(0).uniform(-1, 1, size=(60, 2, 2))
    return Case(
        ctx.bind_arrays(solvers.histogram_dependence, Z, candidates),
        Z.shape,
        Work(Z.nbytes, 4 * len(candidates) * Z.size),
        slow_peers={"`histogram2d`": partial(compute_reference_dependence, Z, candidates)},
        compare_results=True,
    )


add_solver("solvers.whiten", make_whiten_case, device_sizes=["large"])
add_solver("solvers.fastica", partial(make_solver_case, "fastica"), device_sizes=["large"])
add_solver("solvers.infomax", partial(make_solver_case, "infomax"))
add_solver("solvers.ica", partial(make_solver_case, "ica"))
add_solver(
    "solvers.histogram_dependence",
    make_dependence_case,
    make_shapes((2, 3_100), (2, 41_000)),
    device_sizes=["large"],
)
