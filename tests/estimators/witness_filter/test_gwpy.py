"""gwpy's time series, Astropy's quantities and GWF files."""

import json
import warnings

import matplotlib
import matplotlib.projections
import matplotlib.scale
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ica_engine import WitnessFilter, io, load, witness
from ica_engine.cli import main
from ica_engine.dsp.resampling import resample_signal

START, RATE, DURATION = 1126259446, 256, 32
SIGNAL = np.random.default_rng(0).normal(size=RATE * DURATION)


def sample_tones(rate, max_frequency, start=0.0, duration=DURATION):
    """A band-limited signal of unit variance, which is exact at any time."""
    rng = np.random.default_rng(max_frequency)
    frequencies, phases = rng.uniform(1, max_frequency, 50), rng.uniform(0, 7, 50)
    times = start + np.arange(round(duration * rate)) / rate
    return np.sin(2 * np.pi * times[:, None] * frequencies + phases).sum(axis=1) / 5


@pytest.fixture(autouse=True, scope="module")
def _restore_matplotlib():
    """Importing gwpy replaces Matplotlib's settings, default axes and logarithmic scale."""
    with matplotlib.rc_context():
        yield
    matplotlib.projections.register_projection(matplotlib.axes.Axes)
    with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
        matplotlib.scale.register_scale(matplotlib.scale.LogScale)


@pytest.fixture
def channels():
    """The strain, a slower witness that starts earlier, and a faster one."""
    module = pytest.importorskip("gwpy.timeseries")
    noise = 10 * sample_tones(RATE, 20) + 5 * sample_tones(RATE, 90)
    members = {
        "X1:STRAIN": (1e-21 * (SIGNAL + noise), "m", START, RATE),
        "X1:SEIS": (sample_tones(64, 20, -2, DURATION + 4), "m/s", START - 2, 64),
        "X1:MIC": (sample_tones(1024, 90), "V", START, 1024),
    }
    return module.TimeSeriesDict(
        (name, module.TimeSeries(values, unit=unit, t0=start, sample_rate=rate, name=name))
        for name, (values, unit, start, rate) in members.items()
    )


@pytest.mark.parametrize(("rate", "offset"), [(64, 1), (1000, 1.0003), (256, 1.001), (256, 1)])
def test_resample_signal_matches_the_continuous_signal(rate, offset):
    actual = resample_signal(1e6 + sample_tones(rate, 20, 0, 4), rate, RATE, offset, 2 * RATE)
    assert_allclose(actual - 1e6, sample_tones(RATE, 20, offset, 2), atol=1e-4)


def test_subtract_resamples_witnesses_and_keeps_metadata(channels, tmp_path):
    strain = channels.pop("X1:STRAIN")
    WitnessFilter("auto", band=(1, 100)).fit(channels, strain).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert (model.term_names(), model.get_sampling_rate()) == (list(channels), RATE)
    cleaned = model.subtract(dict(reversed(channels.items())), strain)
    assert type(cleaned) is type(strain)
    assert (cleaned.span, cleaned.unit, cleaned.name) == (strain.span, strain.unit, strain.name)
    assert np.std(1e21 * cleaned.value - SIGNAL) < 0.1
    predicted = model.predict(channels)
    assert (predicted.span, predicted.unit) == (strain.span, strain.unit)
    assert_allclose((strain - predicted).value, cleaned.value, atol=1e-30)
    assert witness.rank_channels(channels, strain).order.tolist() == [0, 1]

    targets = type(channels)(a=strain, b=2 * strain)
    cleaned = WitnessFilter().fit(channels, targets).subtract(channels, targets)
    assert np.std(1e21 * cleaned["b"].value / 2 - SIGNAL) < 0.1


def test_inconsistent_time_series_raise(channels):
    strain = channels.pop("X1:STRAIN")
    model = WitnessFilter().fit(channels, strain)
    for witnesses, target, message in [
        ({**channels, "X1:MIC": channels["X1:MIC"][1024:]}, strain, "X1:MIC covers"),
        ({**channels, "X1:MIC": channels["X1:MIC"].to("mV")}, strain, "units"),
        ({"X1:MIC": channels["X1:MIC"]}, strain, "lacks.*X1:SEIS"),
        (channels, strain[::2], "128 Hz, but fs is 256"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.subtract(witnesses, target)


def test_rate_may_be_a_quantity(tmp_path):
    units = pytest.importorskip("astropy.units")
    rate, x = 0.256 * units.kHz, sample_tones(RATE, 20)
    WitnessFilter(fs=rate, band=[1, 30] * units.Hz).fit(x, SIGNAL + x).save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").transfer_function().frequencies[-1] == RATE / 2
    assert_array_equal(witness.amplitude_spectrum(x, rate), witness.amplitude_spectrum(x, RATE))
    with pytest.raises(ValueError, match="fs must be a frequency"):
        WitnessFilter(fs=3 * units.s).fit(x, SIGNAL)


def test_subtract_command_cleans_gwf_file(channels, tmp_path, capsys):
    pytest.importorskip("lalframe")
    channels["X1:SEIS"] = channels["X1:SEIS"].crop(START, START + DURATION)
    channels.write(path := tmp_path / "site.gwf")
    assert io.read(path).rate == 1024
    assert io.read(path, channels=["X1:STRAIN", "X1:MIC"]).data.shape == (len(SIGNAL), 2)
    out = tmp_path / "out"
    assert main(["subtract", str(path), "--target", "X1:STRAIN", "--out", str(out), "--json"]) == 0
    assert set(json.loads(capsys.readouterr().out)["used"]) == {"X1:SEIS", "X1:MIC"}
    copied = type(channels).read(out / "cleaned.gwf", list(channels))
    assert copied["X1:STRAIN"].span == channels["X1:STRAIN"].span
    assert np.std((1e21 * copied["X1:STRAIN"].value - SIGNAL)[RATE:-RATE]) < 0.15
    assert_array_equal(copied["X1:SEIS"].value, channels["X1:SEIS"].value)
