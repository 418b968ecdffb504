"""`reject` and `mask` through every estimator and interface."""

import json

import dask.array
import h5py
import mne
import numpy as np
import pytest
from sklearn.decomposition import PCA

import ica_engine
from ica_engine import ICA, FastICA, OvercompleteICA, SubbandICA, fit_many, memory_budget
from ica_engine.backends.arrays import to_host
from ica_engine.cli import main
from ica_engine.metrics import amari_index
from ica_engine.mne import fit_ica

from ...estimator_cases import every_method
from ...support import assert_recovers, compute_correlations, make_mixture
from .artifacts import ARTIFACTS, make_corrupted_mixture

EXPECTED_SPANS = [[100, 101], [2500, 3000]]


def add_glitch_and_padding(X):
    X = X + 10 * X.std()
    X[100] += 300 * X.std() * np.cos(np.arange(X.shape[1]) ** 2)
    X[2500:3000] = 0
    return X


@pytest.mark.parametrize("kind", ARTIFACTS)
@pytest.mark.parametrize("estimator_class", [FastICA, ICA])
def test_error_is_close_to_that_on_the_clean_rows(estimator_class, kind):
    X, _, mixing = make_mixture(5, 6000, seed=7)
    X, is_clean = make_corrupted_mixture(kind, X)
    actual = amari_index(estimator_class().fit(X).components_, mixing)
    expected = amari_index(estimator_class(reject=None).fit(X[is_clean]).components_, mixing)
    assert actual < 1.5 * expected


@every_method
def test_every_method_rejects_and_masks(case):
    X, S, _ = case.make_mixture(3, 3000)
    corrupted, mask = add_glitch_and_padding(X), np.arange(3000) // 100 != 5
    corrupted[~mask] = np.nan
    model = case.make_estimator().fit(corrupted, mask=mask)
    assert model.rejected_spans_.tolist() == EXPECTED_SPANS
    assert_recovers(model.transform(X), S, above=0.98)


def test_subband_and_overcomplete_reject_and_mask():
    X, S, _ = make_mixture(3, 8000)
    corrupted, mask = add_glitch_and_padding(X), np.arange(8000) != 50
    corrupted[50] = np.nan
    model = SubbandICA(FastICA()).fit(corrupted, mask=mask)
    assert model.rejected_spans_.tolist() == EXPECTED_SPANS
    assert_recovers(model.transform(X), S)

    tones = np.sin(np.arange(8000)[:, None] * [0.2, 0.5, 1.3])
    corrupted = add_glitch_and_padding(tones @ [[1, 0.2], [1, 1], [-0.3, 1]])
    model = OvercompleteICA()
    sources = model.fit_transform(corrupted, mask=mask)
    assert model.rejected_spans_.tolist() == EXPECTED_SPANS
    assert_recovers(sources[4000:], tones[4000:])


def test_clean_data_gives_the_result_without_rejection():
    X = make_mixture().X
    model = FastICA().fit(X)
    assert model.rejected_spans_.shape == (0, 2)
    np.testing.assert_array_equal(model.components_, FastICA(reject=None).fit(X).components_)


def test_reject_none_keeps_artifacts():
    X = add_glitch_and_padding(make_mixture(4, 3000).X)
    model = FastICA(reject=None).fit(X)
    assert model.rejected_spans_.shape == (0, 2)
    np.testing.assert_allclose(model.mean_, X.mean(axis=0))


def test_padding_does_not_add_a_dimension():
    X, S, _ = make_mixture(4, 2000, 5)
    model = ICA().fit(np.pad(X + 10, ((30_000, 100), (0, 0))))
    assert model.n_components_ == 4
    assert_recovers(model.transform(X), S)


@pytest.mark.parametrize("convert", [np.asarray, dask.array.from_array], ids=["array", "Dask"])
@pytest.mark.parametrize("pads_before_whitening", [False, True])
def test_prewhitened_fastica_rejects_padding(pads_before_whitening, convert):
    X, S, _ = make_mixture(4, 3000)
    padded = np.pad(X + 1, ((0, 6000), (0, 0)))
    whitened = PCA(whiten=True).fit(padded if pads_before_whitening else X + 1).transform(padded)
    model = FastICA(whiten=False, w_init=np.eye(4)).fit(convert(whitened))
    assert model.rejected_spans_.tolist() == [[3000, 9000]]
    assert_recovers(model.transform(whitened[:3000]), S)


def test_fit_many_rejects_in_each_recording():
    X, S, _ = make_mixture(4, 3000)
    corrupted, clean = fit_many(FastICA(), [add_glitch_and_padding(X), X[:2500]])
    assert corrupted.rejected_spans_.tolist() == EXPECTED_SPANS
    assert clean.rejected_spans_.shape == (0, 2)
    assert_recovers(corrupted.transform(X), S)


def test_every_backend_rejects_and_saves_the_spans(asarray, tmp_path):
    X, S, _ = make_mixture(4, 3000)
    model = FastICA().fit(asarray(add_glitch_and_padding(X)))
    model.save(tmp_path / "model.npz")
    for fitted in (model, ica_engine.load(tmp_path / "model.npz")):
        assert to_host(fitted.rejected_spans_).tolist() == EXPECTED_SPANS
        assert_recovers(fitted.transform(X), S)


@pytest.mark.parametrize("kind", ["glitches", "loud segment", "lost packets", "dead sensor"])
def test_streams_match_the_fit_in_memory(kind, tmp_path):
    X, _ = make_corrupted_mixture(kind, make_mixture(4, 40_000).X)
    mask = np.arange(40_000) // 3000 != 1
    X[~mask] = np.nan
    expected = FastICA(tol=1e-6).fit(X, mask=mask)
    with h5py.File(tmp_path / "data.h5", "w") as file, memory_budget(10**6):
        for stream in (file.create_dataset("X", data=X), dask.array.from_array(X, (9001, 4))):
            actual = FastICA(tol=1e-6).fit(stream, mask=mask)
            np.testing.assert_allclose(actual.rejected_spans_, expected.rejected_spans_, atol=32)
            assert amari_index(actual.components_, expected.mixing_) < 2e-3


def test_rejection_reads_a_file_once_more(tmp_path, monkeypatch):
    read_rows, row_counts = h5py.Dataset.__getitem__, []

    def count_read_rows(dataset, index):
        row_counts.append(len(rows := read_rows(dataset, index)))
        return rows

    monkeypatch.setattr(h5py.Dataset, "__getitem__", count_read_rows)
    totals = []
    with h5py.File(tmp_path / "data.h5", "w") as file, memory_budget(10**6):
        dataset = file.create_dataset("X", data=make_mixture(4, 60_000).X)
        for reject in (None, "auto"):
            row_counts.clear()
            FastICA(reject=reject).fit(dataset)
            totals.append(sum(row_counts))
    assert 60_000 <= totals[1] - totals[0] <= 60_000 + 1024


def test_fit_transform_returns_nan_for_masked_nan_rows():
    X, S, _ = make_mixture()
    X[5, 1] = np.nan
    sources = FastICA().fit_transform(X, mask=np.isfinite(X).all(axis=1))
    assert np.isnan(sources).any(axis=1).nonzero()[0].tolist() == [5]
    assert_recovers(sources[6:], S[6:])


@pytest.mark.parametrize("convert", [np.asarray, dask.array.from_array], ids=["array", "Dask"])
def test_nan_inside_the_mask_is_reported_at_its_original_row(convert):
    X = make_mixture().X
    X[:100], X[700, 2] = np.nan, np.nan
    with pytest.raises(ValueError, match="NaN, first at row 700, column 2"):
        FastICA().fit(convert(X), mask=np.arange(2000) >= 100)


@pytest.mark.parametrize(
    ("parameters", "mask", "message"),
    [
        ({"reject": True}, None, 'reject must be "auto" or None'),
        ({}, np.arange(2000), "one boolean for each of the 2,000 samples"),
        ({}, np.zeros(2000, dtype=bool), "selects no sample"),
        ({}, np.arange(2000) == 3, "selects 1 sample"),
    ],
)
def test_invalid_arguments_are_named(parameters, mask, message):
    with pytest.raises(ValueError, match=message):
        FastICA(**parameters).fit(make_mixture().X, mask=mask)


@pytest.mark.filterwarnings("ignore:The data has not been high-pass filtered")
def test_fit_ica_rejects_artifacts():
    X, S, _ = make_mixture(4, 3000, 6)
    info = mne.create_info(6, 100, "eeg")
    raw = mne.io.RawArray(1e-6 * add_glitch_and_padding(X).T, info, verbose=False)
    ica = fit_ica(raw, FastICA(), verbose=False)
    assert ica.estimator_.rejected_spans_.tolist() == EXPECTED_SPANS
    assert_recovers(ica.get_sources(raw).get_data().T[101:2500], S[101:2500])


@pytest.mark.parametrize("highpass", ["0", "1"])
def test_commands_report_rows_of_the_file_and_keep_means(tmp_path, capsys, highpass):
    X, S, _ = make_mixture(4, 4000)
    X = add_glitch_and_padding(X)
    np.save(path := tmp_path / "input.npy", X)
    directory = tmp_path / "out"
    arguments = ["separate", str(path), "--out", str(directory), "--rate", "100", "--force"]
    arguments += ["--method", "fastica", "--highpass", highpass]
    assert main([*arguments, "--json", "--no-report"]) == 0
    assert json.loads(capsys.readouterr().out)["rejected_spans"] == EXPECTED_SPANS
    assert main([*arguments, "--quiet"]) == 0
    sentence = "501 samples with artifacts, at row 100 (1.00 s), rows 2500-2999 (25.00 s)."
    assert sentence in capsys.readouterr().out
    assert sentence in (directory / "report.html").read_text("utf-8")
    assert ica_engine.load(directory / "model.npz").rejected_spans_.tolist() == EXPECTED_SPANS
    sources = np.load(directory / "sources.npy")
    assert compute_correlations(sources[3000:], S[3000:]).max(axis=1).min() > 0.99

    X[:2500] += [1000, -300, 20, 500]  # another recording, with other offsets
    np.save(path, X := X[:3000])
    cleaned_path = tmp_path / "cleaned.npy"
    arguments = ["remove", str(path), "--model", str(directory), "--out", str(cleaned_path)]
    assert main([*arguments, "--components", "0"]) == 0
    cleaned = np.load(cleaned_path)
    np.testing.assert_allclose(cleaned.mean(axis=0), X.mean(axis=0))
    np.testing.assert_allclose(cleaned[101:2500].mean(axis=0), X[101:2500].mean(axis=0), atol=0.05)
    assert not cleaned[2500:].any()
