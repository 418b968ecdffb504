"""FastICA on real recordings, against their known properties."""

import mne
import numpy as np
import pandas as pd
import pytest
import scipy.signal
import soundfile

from ica_engine import FastICA

from ..support import assert_recovers, get_data_file


def read_eeg(name):
    raw = mne.io.read_raw(get_data_file(name), verbose="error")
    return raw.get_data().T, raw.ch_names


def count_regular_beats(source):
    """Return the number of peaks in `source`, (n_samples,), or None if not evenly spaced."""
    source = source * np.sign(np.mean(source**3))
    peaks, _ = scipy.signal.find_peaks(source, height=0.45 * source.max(), distance=50)
    intervals = np.diff(peaks)
    return len(peaks) if len(peaks) > 2 and intervals.std() < 0.1 * intervals.mean() else None


@pytest.mark.parametrize("seed", range(3))
def test_maternal_and_fetal_heartbeats_are_separated(seed):
    X = np.loadtxt(get_data_file("foetal_ecg.dat"))[:, 1:]
    sources = FastICA(random_state=seed).fit_transform(X)
    assert {14, 22} <= {count_regular_beats(source) for source in sources.T}


def test_blinks_are_removed_from_average_referenced_eeg():
    X, channel_names = read_eeg("S001R03.edf")
    X -= X.mean(axis=1, keepdims=True)
    model = FastICA().fit(X)
    assert (model.n_components_, model.converged_) == (63, True)
    assert model.n_iter_ <= 120

    sos = scipy.signal.butter(2, (1, 10), "bandpass", fs=160, output="sos")
    frontal, occipital = channel_names.index("Fpz."), channel_names.index("Oz..")
    before, sources = (scipy.signal.sosfiltfilt(sos, Y, axis=0) for Y in (X, model.transform(X)))
    blinks, _ = scipy.signal.find_peaks(before[:, frontal], height=100e-6, distance=80)
    assert 35 <= len(blinks) <= 55
    blink_amplitudes = np.abs(sources[blinks].mean(axis=0) * model.mixing_[frontal])
    blink_components = np.flatnonzero(blink_amplitudes > 0.05 * before[blinks, frontal].mean())
    assert len(blink_components) <= 5
    after = scipy.signal.sosfiltfilt(sos, model.remove(X, blink_components), axis=0)
    assert after[blinks, frontal].max() < 100e-6
    # scikit-learn leaves 14% of the mean blink, spread over many small components.
    assert abs(after[blinks, frontal].mean()) < 0.16 * before[blinks, frontal].mean()
    assert after[:, occipital].std() > 0.5 * before[:, occipital].std()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["S001R03.edf", "eeglab_data.set"])
@pytest.mark.parametrize("storage_dtype", [np.float32, np.float64])
def test_rank_of_eeg_referenced_in_float32_is_detected(name, storage_dtype):
    X = read_eeg(name)[0].astype(np.float32)
    X -= X.mean(axis=1, keepdims=True)
    assert FastICA(max_iter=1).fit(X.astype(storage_dtype)).n_components_ == X.shape[1] - 1


def test_eeglab_converges_in_few_iterations():
    model = FastICA(n_restarts=4).fit(read_eeg("eeglab_data.set")[0])
    assert model.restarts_.converged.all()
    assert model.restarts_.n_iter.mean() <= 75


def test_speech_and_music_are_separated():
    names = ["speech_198", "speech_3436", "music_brahms", "music_vibe_ace"]
    S = np.column_stack([soundfile.read(get_data_file(f"{name}.wav"))[0] for name in names])
    assert_recovers(FastICA().fit_transform(S @ np.random.default_rng(0).normal(size=(4, 4))), S)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_gene_expression_data_round_trips():
    X = pd.read_csv(get_data_file("Khan_xtrain.csv")).select_dtypes("float").to_numpy()
    model = FastICA().fit(X)
    assert model.n_components_ == len(X) - 1
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-10)
