"""Each plot function draws its input data on the `ax` argument."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from ica_engine import (
    QSVD,
    ComplexICA,
    FastICA,
    GeneticICA,
    WitnessFilter,
    bearing,
    plot,
    stability_sweep,
    witness,
)

from ..support import make_mixture

NAMES = ["$x_$", "<script>", "_hidden", r"\$a$"]


@pytest.fixture
def ax():
    """Axes that are rendered at teardown, to detect drawing errors."""
    figure = Figure((3, 2), dpi=50)
    yield figure.subplots()
    FigureCanvasAgg(figure).draw()


def get_rendered_text(ax):
    """Return the rendered strings, and assert that none is mathtext."""
    parts = [text._preprocess_math(text.get_text()) for text in ax.findobj(Text)]
    assert not any(is_math for _, is_math in parts)
    return {text for text, _ in parts}


@pytest.mark.parametrize(
    "plot_function",
    [
        plot.signals,
        plot.spectra,
        plot.histograms,
        lambda X, ax: plot.before_after(X, X / 2, ax=ax),
        lambda X, ax: plot.mixing(FastICA().fit(X), ax=ax),
        lambda X, ax: plot.snr_scan(np.arange(len(X)), dict(abs(X)), ax=ax),
    ],
)
def test_labels_are_not_parsed_as_mathtext(plot_function, ax):
    assert plot_function(pd.DataFrame(make_mixture().X, columns=NAMES), ax=ax) is ax
    assert set(NAMES) <= get_rendered_text(ax)


def test_signals_creates_figure_for_every_backend(asarray):
    plt.switch_backend("agg")
    ax = plot.signals(asarray(np.arange(5.0)), fs=2)
    plt.close(ax.figure)
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [np.arange(5) / 2, np.r_[-2:3] * 0.225])


def test_signals_preserves_peaks_and_redraws_on_zoom(ax):
    x = np.random.default_rng(0).integers(-100, 100, 1_000_003).astype(np.int16)
    x[123_457], x[-1] = 32_000, -32_000
    time, height = plot.signals(x, fs=1000, ax=ax).lines[0].get_data()
    assert len(time) <= 4000
    assert time[abs(height) > 0.1] == pytest.approx([123.457, 1000], abs=0.7)
    ax.set_xlim(123, 124)
    time, height = ax.lines[0].get_data()
    np.testing.assert_allclose(height, x[np.rint(1000 * time).astype(int)] * 0.45 / 32_000)
    assert time[height.argmax()] == 123.457


def test_before_after_uses_common_scale_despite_nan(ax):
    x = np.c_[1e-21 * np.sin(np.arange(10_000)), np.zeros(10_000), np.full(10_000, np.nan)]
    x[500:600] = np.nan
    before, _, _, after, _, _ = plot.before_after(x, x / 3, ax=ax).lines
    heights = [np.nanmax(line.get_ydata()) for line in (before, after)]
    assert heights == pytest.approx([0.45, 0.15], rel=1e-3)


def test_spectra_plots_amplitude_spectral_density(ax):
    x = (1e-21 * np.random.default_rng(0).normal(size=50_000)).astype(np.float32)
    plot.spectra({"before": x, "after": x / 10}, 200, ax=ax, band=(5, 50))
    for line, std in zip(ax.lines, (1e-21, 1e-22), strict=True):
        hz, density = line.get_data()
        assert (hz.min(), hz.max()) == pytest.approx((5, 50), abs=0.5)
        assert np.median(density) / std == pytest.approx(np.sqrt(2 / 200), rel=0.1)


def test_histograms_plots_density_of_z_scores(ax):
    uniform = np.random.default_rng(0).uniform(5, 9, 200_000)
    edges, density = plot.histograms(uniform, ax=ax).lines[0].get_data()
    assert (edges[0], edges[-1]) == pytest.approx((-(3**0.5), 3**0.5), rel=0.01)
    np.testing.assert_allclose(density, 12**-0.5, rtol=0.1)


def test_pair_subsamples_and_preserves_outliers(ax):
    X = np.random.default_rng(0).normal(size=(500_000, 3))
    X[1234] = 50, 0, -70
    points = plot.pair(X, (2, 0), ax=ax).lines[0].get_xydata()
    assert len(points) < 25_000
    assert [-70, 50] in points.tolist()


def test_mixing_and_bases_plot_normalized_columns(ax):
    model = FastICA().fit(make_mixture(3, 2000, 6).X)
    expected = model.mixing_ / abs(model.mixing_).max(axis=0)
    np.testing.assert_allclose(plot.mixing(model, ax=ax).images[0].get_array(), expected)
    mosaic = plot.bases(model, (2, 3), ax=ax).images[1].get_array()
    np.testing.assert_allclose(2 * mosaic[3:, :3].ravel() - 1, expected[:, 2])
    assert plot.bases(model, (1, 2, 3), ax=ax).images[2].get_array().shape == (3, 5, 3)


def test_convergence_and_stability_plot_restart_results(ax):
    with pytest.warns(ConvergenceWarning):
        model = FastICA(n_restarts=3, max_iter=1).fit(make_mixture().X)
    converged, unconverged = plot.convergence(model, ax).lines
    assert not len(converged.get_xdata())
    np.testing.assert_array_equal(unconverged.get_data(), [[1, 1, 1], model.restarts_.score])
    assert [bar.get_height() for bar in plot.stability(model, ax).patches] == [*model.stability_]


def test_stability_sweep_plots_counts_and_marks_best(ax):
    sweep = stability_sweep(FastICA(n_restarts=4), make_mixture().X, [3, 4])
    counts, best = plot.stability_sweep(sweep, ax).lines
    assert (counts.get_xydata()[-1].tolist(), best.get_xdata()[0]) == ([4, 4], 4)


def test_fitness_plots_history(ax):
    model = GeneticICA().fit(make_mixture(2, 500).X)
    actual = plot.fitness(model, ax).lines[0].get_ydata()
    np.testing.assert_array_equal(actual, model.fitness_history_)


def test_classes_plots_projected_samples(ax):
    y = np.repeat(["$a_$", "b"], 2000)
    X = np.random.default_rng(0).normal(size=(4000, 3)) * np.where(y[:, None] == "b", [5, 1, 2], 1)
    background, signal = plot.classes(QSVD().fit(X, y), X, y, ax=ax).lines
    assert background.get_xydata().std(axis=0) == pytest.approx([1, 1], rel=0.01)
    assert signal.get_xydata().std(axis=0) == pytest.approx([5, 2], rel=0.1)
    assert "background ($a_$)" in get_rendered_text(ax)


def test_taps_and_transfer_functions_show_delay_and_gain(ax):
    rng = np.random.default_rng(0)
    witnesses = pd.DataFrame(rng.normal(size=(20_000, 2)), columns=NAMES[:2])
    target = 3 * np.roll(witnesses[NAMES[0]], 2) + 0.1 * rng.normal(size=20_000)
    model = WitnessFilter(lags=4, fs=100).fit(witnesses, target)
    delay, tap = plot.taps(model, ax).lines[0].get_data()
    assert delay[tap.argmax()] == 0.02
    ax.clear()
    np.testing.assert_allclose(plot.transfer_functions(model, ax).lines[0].get_ydata(), 3, 0.02)
    assert NAMES[0] in get_rendered_text(ax)


def test_snr_scan_marks_peak(ax):
    x = np.sin(2 * np.pi * 7 * np.arange(4000) / 100) + np.random.default_rng(0).normal(size=4000)
    frequencies = np.linspace(5, 9, 161)
    (line,) = plot.snr_scan(frequencies, witness.snr_scan(x, 100, frequencies), ax).lines
    assert line.get_xdata()[line.get_markevery()] == pytest.approx([7])


def test_envelope_spectrum_marks_harmonics(ax):
    rng, fs = np.random.default_rng(0), 12_000
    frequencies, time = bearing.fault_frequencies(30, 9, 0.3126, 1.537), np.arange(4 * fs) / fs
    impacts = np.exp(-800 * (time % (1 / frequencies.outer))) * np.sin(2 * np.pi * 3000 * time)
    X = np.c_[impacts, rng.normal(size=(len(time), 2))] @ rng.normal(size=(3, 3))
    plot.envelope_spectrum(bearing.diagnose(X, fs, frequencies), ax)
    hz, amplitude = ax.lines[0].get_data()
    (markers,) = [line for line in ax.lines if line.get_marker() == "v"]
    assert markers.get_xdata()[:3] == pytest.approx(frequencies.outer * np.r_[1:4], 0.01)
    assert abs(markers.get_xdata() - hz[amplitude.argmax()]).min() < 0.5


def test_complex_mixing_is_drawn_by_magnitude(ax):
    mixing = np.array([[1, 0.5j], [-0.5j, 1]])
    S = np.random.default_rng(0).choice([1, 1j, -1, -1j], (2000, 2))
    image = plot.mixing(ComplexICA().fit(S @ mixing.T), ax=ax).images[0].get_array()
    assert np.allclose(np.sort(image, axis=0), [[0.5, 0.5], [1, 1]], atol=0.01)


def test_invalid_input_raises_descriptive_error(ax):
    X = make_mixture().X
    model = FastICA().fit(X)
    for plot_function, arguments, message in [
        (plot.signals, (X.T,), "transposed"),
        (plot.signals, (X, -1), "positive rate"),
        (plot.signals, (X, 1, ["a"]), "1 names for 4"),
        (plot.before_after, (X, X[1:]), "after has"),
        (plot.stability, (model,), "n_restarts above 1"),
        (plot.fitness, (model,), "FastICA has no fitness_history_"),
        (plot.bases, (model, (3, 3)), "do not fill"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot_function(*arguments, ax=ax)
    with pytest.raises(NotFittedError):
        plot.mixing(FastICA(), ax=ax)


def test_report_without_topomaps_does_not_import_matplotlib_or_mne(tmp_path):
    code = (
        "import sys, numpy, ica_engine as e; X = numpy.random.default_rng(0).random((900, 2));"
        "e.report.write('r.html', e.FastICA().fit(X), X); e.mne.fit_ica;"
        "assert not {'matplotlib', 'mne'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
