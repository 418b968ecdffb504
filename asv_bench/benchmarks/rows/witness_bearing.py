"""Witness channels and bearings, against SciPy."""

from functools import partial

import h5py
import numpy as np
import scipy.io
import scipy.linalg
from scipy import signal

from ica_engine import WitnessFilter, bearing, witness

from .. import data, peers, registry
from ..machines import Machine
from ..registry import REAL, SMALL, Case, Quality, estimate_fit_work, estimate_io_work, make_shapes

add_row = partial(registry.register_row, "Witness channels and bearings")
FS, BAND = 1000, (50, 300)
ONE_CHANNEL = make_shapes((1, 3_100), (1, 130_000))


def make_coupled_data(ctx, delay=0):
    """Return witnesses `W`, a target coupled to two of them, and its intrinsic noise."""
    W, intrinsic = ctx.get_data(data.make_witness_data)
    return W, intrinsic + np.roll(W[:, :2] @ [2, 3], delay), intrinsic


def fit_taps(W, target, lags=0):
    """Return `(n_witnesses, 2 * lags + 1)` taps, by least squares on the design matrix."""
    windows = np.lib.stride_tricks.sliding_window_view(W - W.mean(axis=0), 2 * lags + 1, axis=0)
    design = windows[..., ::-1].reshape(len(windows), -1)
    taps = scipy.linalg.lstsq(design, target[lags : len(target) - lags])[0]
    return taps.reshape(W.shape[1], -1)


def subtract_filtered(W, target, taps):
    return target - signal.oaconvolve(W, taps.T, "same", axes=0).sum(axis=1)


def make_filter_case(ctx, lags, **options):
    W, target, intrinsic = make_coupled_data(ctx, min(lags, 3))
    get_regressors, (first, second) = lambda: W, np.triu_indices(ctx.n_channels)
    if options.get("bilinear"):
        target = target + W[:, 1] * W[:, 2]
        get_regressors = lambda: np.c_[W, W[:, first] * W[:, second]]  # noqa: E731

    def compute_residual(fit):
        """Return the residual coupled noise, as a fraction of its original amplitude."""
        is_taps = isinstance(fit, np.ndarray)
        cleaned = (
            subtract_filtered(get_regressors(), target, fit) if is_taps else fit.subtract(W, target)
        )
        return np.std((cleaned - intrinsic)[50:-50]) / np.std(target - intrinsic)

    return Case(
        partial(WitnessFilter(lags, backend=ctx.backend, **options).fit, W, target),
        W.shape,
        estimate_fit_work(W, n_restarts=0),
        slow_peers={"`lstsq`": lambda: fit_taps(get_regressors(), target, lags)},
        quality=Quality("residual", compute_residual),
    )


def make_subtract_case(ctx):
    W, _, intrinsic = make_coupled_data(ctx)
    target = intrinsic + np.roll(W.sum(axis=1), 3)
    model = WitnessFilter(8, weighting="none").fit(W[:20_000], target[:20_000])
    peer = {"`oaconvolve`": partial(subtract_filtered, W, target, model.taps_)}
    return Case(
        ctx.bind_arrays(model.subtract, W, target),
        W.shape,
        estimate_io_work(W, target, target),
        peer,
    )


add_row("WitnessFilter, no lags", partial(make_filter_case, lags=0))
add_row("WitnessFilter, no lags, unweighted", partial(make_filter_case, lags=0, weighting="none"))
add_row("WitnessFilter, 8 lags", partial(make_filter_case, lags=8), device_sizes=["small", "large"])
add_row("WitnessFilter, 8 lags, unweighted", partial(make_filter_case, lags=8, weighting="none"))
add_row(
    "WitnessFilter, bilinear",
    partial(make_filter_case, lags=2, bilinear=True),
    make_shapes(large=(11, 41_000)),
)
add_row("WitnessFilter.subtract", make_subtract_case, device_sizes=["large"])


def make_ranking_case(band, ctx):
    W, target, _ = make_coupled_data(ctx)

    def rank_by_coherence():
        frequencies, values = signal.coherence(W.T, target, FS, nperseg=min(len(W) // 8, 8192))
        return values[:, (frequencies >= band[0]) & (frequencies <= band[1])].mean(axis=1).argsort()

    def rank_by_correlation():
        return abs(np.corrcoef(target, W.T)[0, 1:]).argsort()

    peer, baseline = {"`coherence`": rank_by_coherence}, {"NumPy": rank_by_correlation}
    comparison = {"peers": peer} if band else {"baselines": baseline}
    call = partial(witness.rank_channels, W, target, FS, band)
    return Case(call, W.shape, estimate_io_work(W, target), **comparison)


def estimate_psd(x, fs=FS):
    """Return SciPy's Welch estimate, with the segment length that `ica_engine` uses."""
    return signal.welch(x, fs, nperseg=min(2 ** round(np.log2(len(x) / 8)), 16_384), axis=0)


def scan_snr(x, fs=FS, n_frequencies=2_000):
    """Return the matched filter output divided by the noise amplitude spectrum, within `BAND`."""
    output = signal.zoom_fft(x, BAND, n_frequencies, fs=fs, endpoint=True)
    return abs(output) / np.sqrt(np.interp(np.linspace(*BAND, n_frequencies), *estimate_psd(x, fs)))


def find_peak(x):
    return scan_snr(x, n_frequencies=len(x)).argmax()


def make_scan_case(x, fs, ctx):
    call = ctx.bind_arrays(lambda x: witness.snr_scan(x, fs, np.linspace(*BAND, 2_000)), x)
    return Case(
        call, x.shape, estimate_io_work(x), {"`zoom_fft`, `welch`": partial(scan_snr, x, fs)}
    )


def make_strain_case(ctx):
    with h5py.File(data.get_data_file("H-H1_LOSC_4_V2-1126259446-32.hdf5")) as file:
        return make_scan_case(file["strain/Strain"][:], 4096, ctx)


def make_signal_case(function, arguments, peer, peer_function, ctx):
    x = ctx.get_data(data.make_witness_data)[1]
    return Case(
        partial(function, x, FS, *arguments),
        x.shape,
        estimate_io_work(x),
        {peer: partial(peer_function, x)},
    )


def add_sinusoid(x, frequency=73.0):
    return x + 0.5 * np.sin(2 * np.pi * frequency / FS * np.arange(len(x)))


def make_inject_case(ctx):
    x = ctx.get_data(data.make_witness_data)[1]
    call, baselines = partial(witness.inject, x, FS, 73.0, 0.5), {"NumPy": partial(add_sinusoid, x)}
    return Case(call, x.shape, estimate_io_work(x, x), baselines=baselines, compare_results=True)


def make_snr_separation_case(ctx):
    W, target, _ = make_coupled_data(ctx)
    X = np.c_[add_sinusoid(target), W]
    return Case(
        partial(witness.separate_by_snr, W, X[:, 0], FS, 73.0, n_restarts=5),
        W.shape,
        estimate_fit_work(X, n_restarts=5),
        slow_peers={
            "scikit-learn": lambda: [estimate_psd(X @ peers.fit_sklearn(X, s).T) for s in range(5)]
        },
    )


def make_sweep_case(ctx, frequencies=(60, 120, 240)):
    W, target, _ = make_coupled_data(ctx)

    def sweep_with_scipy():
        for x in (add_sinusoid(target, frequency) for frequency in frequencies):
            scan_snr(x, n_frequencies=2), scan_snr(x - W @ fit_taps(W, x)[:, 0], n_frequencies=2)

    call = partial(witness.sweep, W, target, FS, frequencies, 0.5)
    return Case(
        call,
        W.shape,
        estimate_io_work(W, target),
        slow_peers={"`lstsq`, `welch`": sweep_with_scipy},
    )


def compute_envelope_spectrum(x):
    envelope = abs(signal.hilbert(x, axis=0)).T
    return abs(np.fft.rfft((envelope - envelope.mean()) * np.hanning(len(x))))


add_row("witness.rank_channels", partial(make_ranking_case, None))
add_row("witness.rank_channels, in a band", partial(make_ranking_case, BAND))
add_row(
    "witness.snr_scan",
    lambda ctx: make_scan_case(ctx.get_data(data.make_witness_data)[1], FS, ctx),
    ONE_CHANNEL,
    device_sizes=["large"],
)
add_row("witness.snr_scan, strain", make_strain_case, REAL)
for name, *parts in [
    ("witness.amplitude_spectrum", witness.amplitude_spectrum, [], "`welch`", estimate_psd),
    ("witness.peak_frequency", witness.peak_frequency, [BAND], "`zoom_fft`, `welch`", find_peak),
    (
        "bearing.envelope_spectrum",
        bearing.envelope_spectrum,
        [],
        "`hilbert`",
        compute_envelope_spectrum,
    ),
]:
    add_row(name, partial(make_signal_case, *parts), ONE_CHANNEL)
add_row("witness.inject", make_inject_case, ONE_CHANNEL)
add_row("witness.separate_by_snr", make_snr_separation_case, make_shapes((2, 3_100), (3, 19_000)))
add_row("witness.sweep", make_sweep_case, make_shapes(large=(11, 41_000)))


def make_diagnosis_case(X, fs, frequencies):
    def compute_single_band():
        return compute_envelope_spectrum(X @ peers.fit_sklearn(X).T)

    call = partial(bearing.diagnose, X, fs, frequencies)
    baselines = {"scikit-learn, one envelope": compute_single_band}
    return Case(call, X.shape, estimate_io_work(X), baselines=baselines)


def make_simulated_case(ctx):
    machine = Machine(ctx.seed, seconds=ctx.n_samples / 20_000)
    return make_diagnosis_case(
        machine.simulate_masked_fault("inner"), machine.fs, machine.frequencies
    )


def make_outer_race_case(ctx):
    variables = scipy.io.loadmat(data.get_data_file("bearing_outer_130.mat"))
    X = np.hstack([values for name, values in variables.items() if name.endswith("_time")])
    return make_diagnosis_case(X, 12_000, bearing.fault_frequencies(1796 / 60, 9, 0.3126, 1.537))


def make_fault_frequencies_case(ctx):
    def compute_with_numpy():
        ratio = 15 / 65 * np.cos(np.radians(0))
        return (
            52.3 / 2 * np.array([8 + 8 * ratio, 8 - 8 * ratio, 65 / 15 * (1 - ratio**2), 1 - ratio])
        )

    call = partial(bearing.fault_frequencies, 52.3, 8, 15, 65)
    return Case(
        call, (), estimate_io_work(), baselines={"NumPy": compute_with_numpy}, compare_results=True
    )


add_row("bearing.diagnose", make_simulated_case, make_shapes((2, 13_000), (2, 41_000)))
add_row("bearing.diagnose, outer race", make_outer_race_case, REAL)
add_row("bearing.fault_frequencies", make_fault_frequencies_case, SMALL)
