"""Hard inputs give `MixtureICA` a right result or a clear error."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from ica_engine import FastICA, IdentifiabilityWarning, MixtureICA, plot, report

from .regimes import compute_true_densities, make_regimes, match_models

X, S, MIXING, LABELS = make_regimes(4, 6000)
BAYES_ACCURACY = np.mean(compute_true_densities(X, MIXING).argmax(axis=0) == LABELS)


def assert_assigns_regimes(model, X):
    """Assert an accuracy near that of the true model's posterior, which is optimal."""
    agreement = np.mean(model.predict(X) == LABELS)
    assert max(agreement, 1 - agreement) > BAYES_ACCURACY - 0.01
    assert model.n_components_ == 4


def make_average_reference(X):
    X = np.float32(np.c_[X, np.zeros(len(X))])
    return X - X.mean(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: np.c_[X, np.zeros(len(X))],
        lambda X: np.c_[np.full(len(X), 7.3), X],
        lambda X: np.c_[X, X[:, 1]],
        make_average_reference,
        lambda X: X * [1e200, 1e-200, 1, 1],
        lambda X: np.float32(X * 1e-21),
        lambda X: np.float32(X + 1e4),
        lambda X: np.int16(X * 500),
        lambda X: pd.DataFrame(X, columns=list("abcd")),
        lambda X: X * (1 + 1e4 * LABELS[:, None]),
        lambda X: X + 1000 * LABELS[:, None],
    ],
)
def test_regimes_are_found_in_degenerate_channels_and_any_units(convert):
    data = convert(X)
    with np.errstate(all="raise"):
        model = MixtureICA().fit(data)
        assert_assigns_regimes(model, data)
        assert np.isfinite(model.score(data))
        np.testing.assert_array_equal(model.remove(data, []), data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X[:99], "needs at least 100 samples"),
        (X[:, :1], "needs at least 2 components"),
        (np.c_[X[:, 0], np.zeros(len(X))], "needs at least 2 components"),
        (np.zeros((500, 3)), "constant"),
        (np.r_[X, [[np.nan] * 4]], "NaN"),
    ],
)
def test_unusable_input_raises(data, message):
    with pytest.raises(ValueError, match=message):
        MixtureICA().fit(data)


def test_loud_regime_is_kept_while_glitches_and_padding_are_rejected():
    labels = (np.arange(20_000) >= 18_500).astype(int)
    _, S, mixing, _ = make_regimes(4, 20_000)
    X = np.einsum("tij,tj->ti", mixing[labels], S * (1 + 50 * labels[:, None]))
    assert np.diff(FastICA().fit(X).rejected_spans_).sum() > 1000
    X[[5000, 19_000]], X[:300] = 1e6 * S[:2], 0
    model = MixtureICA().fit(X)
    assert model.rejected_spans_.tolist() == [[0, 300], [5000, 5001], [19_000, 19_001]]
    assert match_models(model, mixing)[1] < 0.05
    assert model.weights_[1] == pytest.approx(0.075, abs=0.005)


def test_masked_rows_may_be_nan_only_in_the_fit():
    mask, model = np.arange(len(X)) % 100 > 0, MixtureICA()
    data = np.where(mask[:, None], X, np.nan)
    sources = model.fit_transform(data, mask=mask)
    assert np.isnan(sources[~mask]).all()
    np.testing.assert_allclose(sources[mask], MixtureICA().fit_transform(X[mask]), atol=1e-9)
    for method in model.predict_proba, model.transform, model.score:
        with pytest.raises(ValueError, match="NaN"):
            method(data)


def test_gaussian_samples_warn():
    with pytest.warns(IdentifiabilityWarning, match=r"identifiable in models \[0, 1\]"):
        MixtureICA().fit(np.random.default_rng(0).normal(size=(4000, 3)))


def test_regime_in_a_subspace_warns():
    data = np.einsum("tij,tj->ti", MIXING[LABELS], S * np.where(LABELS[:, None], [1, 1, 1, 0], 1))
    with pytest.warns(ConvergenceWarning, match="collapsing"):
        model = MixtureICA().fit(data)
    assert not model.converged_
    assert_assigns_regimes(model, data)


@pytest.mark.parametrize("max_iter", [1, 5])
def test_reaching_max_iter_warns(max_iter):
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}"):
        assert MixtureICA(max_iter=max_iter).fit(X).n_iter_ == max_iter


def test_invalid_arguments_are_named():
    model = MixtureICA().fit(X)
    for name, call in [
        ("n_models", lambda: MixtureICA(0).fit(X)),
        ("smooth", lambda: model.predict_proba(X, smooth=0.5)),
        ("labels", lambda: model.transform(X, labels=2)),
        ("labels", lambda: model.inverse_transform(X)),
        ("indices", lambda: model.remove(X, {2: [0]})),
        ("indices", lambda: model.remove(X, [4])),
    ]:
        with pytest.raises(ValueError, match=f"^{name} must be"):
            call()


def test_functions_of_one_mixing_matrix_refuse_a_mixture():
    model = MixtureICA().fit(X)
    for call in lambda: plot.mixing(model), lambda: report.summarize(model, X):
        with pytest.raises(ValueError, match="one for each regime"):
            call()


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks_fail_only_for_too_few_samples():
    results = check_estimator(MixtureICA(1), on_fail=None)
    errors = [result["exception"] for result in results if result["status"] == "failed"]
    assert [e for e in errors if "needs at least" not in f"{e} {e.__cause__}"] == []
