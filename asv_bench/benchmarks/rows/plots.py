"""The plots, rasterized with Agg, and the report."""

from functools import partial

import mne
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy import signal, stats

import ica_engine
from ica_engine import QSVD, FastICA, bearing, plot, report
from ica_engine.mne import fit_ica

from .. import data, registry
from ..machines import Machine
from ..registry import REAL, SMALL, Case, Work, estimate_io_work, make_shapes

add_row = partial(registry.register_row, "Plots and the report")
SIGNAL_SHAPES = make_shapes(large=(7, 41_000))


def render_plot(draw, *arguments):
    figure = Figure((8, 5))
    draw(*arguments, ax=figure.subplots())
    FigureCanvasAgg(figure).draw()


def plot_stacked(X, ax):
    ax.plot(X / np.ptp(X, axis=0) + np.arange(X.shape[1]), linewidth=0.7)


def plot_spectra(X, ax):
    frequencies, power = signal.welch(X, nperseg=min(len(X) // 8, 16_384), axis=0)
    ax.loglog(frequencies, np.sqrt(power))


def plot_scatter(X, ax):
    ax.plot(X[:, 0], X[:, 1], ".", markersize=2)


def make_signal_case(function, peer_function, ctx):
    X, _ = ctx.get_data()
    peer = {"matplotlib": partial(render_plot, peer_function, X)}
    return Case(partial(render_plot, function, X), X.shape, estimate_io_work(X), slow_peers=peer)


for name, function, peer_function in [
    ("signals", plot.signals, plot_stacked),
    ("spectra", plot.spectra, plot_spectra),
    ("pair", plot.pair, plot_scatter),
    ("histograms", plot.histograms, lambda X, ax: ax.hist(X, 100, histtype="step", log=True)),
    (
        "before_after",
        lambda X, ax: plot.before_after(X, X, ax=ax),
        lambda X, ax: (plot_stacked(X, ax), plot_stacked(X, ax)),
    ),
]:
    add_row(f"plot.{name}", partial(make_signal_case, function, peer_function), SIGNAL_SHAPES)


def fit_with_restarts(ctx):
    return [FastICA(n_restarts=8).fit(ctx.get_data()[0])]


def fit_qsvd(ctx):
    X, y = ctx.get_data(data.make_two_classes)
    return QSVD().fit(X, y), X, y


def fit_witness_filter(ctx):
    W, intrinsic = ctx.get_data(data.make_witness_data)
    return [ica_engine.WitnessFilter(8, fs=100).fit(W, intrinsic + np.roll(W.sum(axis=1), 3))]


def diagnose_bearing(ctx):
    machine = Machine()
    return [
        bearing.diagnose(machine.simulate_masked_fault("inner"), machine.fs, machine.frequencies)
    ]


def make_result_case(name, make_arguments, ctx):
    baselines = {"empty axes": partial(render_plot, lambda ax: None)}
    return Case(
        partial(render_plot, getattr(plot, name), *make_arguments(ctx)),
        (),
        Work(),
        baselines=baselines,
    )


for name, make_arguments in {
    "mixing": fit_with_restarts,
    "convergence": fit_with_restarts,
    "stability": fit_with_restarts,
    "bases": lambda ctx: (FastICA().fit(data.make_mixture(25, ctx.n_samples)[0]), (5, 5)),
    "stability_sweep": lambda ctx: [
        ica_engine.stability_sweep(*fit_with_restarts(ctx), ctx.get_data()[0], [4, 5])
    ],
    "fitness": lambda ctx: [ica_engine.GeneticICA().fit(data.make_mixture(2, ctx.n_samples)[0])],
    "classes": fit_qsvd,
    "taps": fit_witness_filter,
    "transfer_functions": fit_witness_filter,
    "snr_scan": lambda ctx: (np.arange(ctx.n_samples), abs(ctx.get_data()[0][:, 0])),
    "envelope_spectrum": diagnose_bearing,
}.items():
    add_row(f"plot.{name}", partial(make_result_case, name, make_arguments), SMALL)


def make_report_case(write_html, ctx):
    X, _ = ctx.get_data()
    model = FastICA().fit(X[:10_000])
    function = (
        partial(report.write, ctx.make_directory() / "report.html")
        if write_html
        else report.summarize
    )

    def compute_statistics():
        sources = model.transform(X).T.copy()
        return stats.kurtosis(sources, axis=1), signal.welch(sources)

    baseline = {"SciPy's kurtosis and spectra": compute_statistics}
    return Case(
        partial(function, model, X, fs=500), X.shape, estimate_io_work(X), baselines=baseline
    )


def make_scalp_map_case(ctx):
    raw = mne.io.read_raw(data.get_data_file("S001R03.edf"), preload=True, verbose="error")
    raw.rename_channels(lambda name: name.strip("."))
    raw.set_montage("spherical_1005", match_case=False)
    X, directory = raw.get_data().T, ctx.make_directory()
    ica = fit_ica(raw, FastICA(20), verbose="error")

    def write_mne_report():
        page = mne.Report(verbose="error")
        page.add_ica(ica, "ICA", inst=None)
        page.save(directory / "mne.html", open_browser=False, overwrite=True, verbose="error")

    call = partial(report.write, directory / "report.html", FastICA(20).fit(X), X, info=raw.info)
    return Case(call, X.shape, estimate_io_work(X), {"`mne.Report`, maps only": write_mne_report})


add_row("report.summarize", partial(make_report_case, False))
add_row("report.write", partial(make_report_case, True))
add_row("report.write, 20 scalp maps", make_scalp_map_case, REAL)
