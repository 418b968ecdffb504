"""QSVD against known standard deviation ratios and SciPy's generalized eigensolver."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from scipy.stats import special_ortho_group
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from ica_engine import QSVD, IdentifiabilityWarning, RankWarning, load, memory_budget
from ica_engine.backends.arrays import to_host
from ica_engine.reductions.masked import compute_class_moments, fetch_rows

from ..support import SAVED_MODELS, assert_recovers, get_data_file


def make_two_classes(seed=0, n_samples=4000, std_ratios=(1, 3, 0.2)):
    """Return randomly rotated Gaussian data, its labels, and the unrotated sources."""
    rng = np.random.default_rng(seed)
    y = rng.random(n_samples) < 0.4
    S = rng.normal(size=(n_samples, len(std_ratios))) * np.where(y[:, None], std_ratios, 1)
    return S @ special_ortho_group.rvs(len(std_ratios), random_state=seed), y, S


def compute_std_ratios(outputs, y):
    return outputs[y].std(axis=0, ddof=1) / outputs[~y].std(axis=0, ddof=1)


X, Y, S = make_two_classes()
RATIOS = QSVD().fit(X, Y).std_ratios_


@pytest.mark.parametrize("orthogonal", [False, True])
def test_informative_axes_are_recovered(asarray, orthogonal):
    model = QSVD(orthogonal=orthogonal).fit(asarray(np.float32(X)), asarray(Y))
    actual = model.transform(asarray(np.float32(X)))
    assert type(model.std_ratios_) is type(actual) is type(asarray(X))
    assert to_host(model.std_ratios_).dtype == np.float32
    np.testing.assert_allclose(to_host(model.std_ratios_), [0.2, 3, 1], rtol=0.06)
    assert to_host(model.identifiable_).tolist() == [True, True, False]
    assert_recovers(actual[:, :2], S[:, 1:])
    np.testing.assert_allclose(to_host(model.inverse_transform(actual)), X, atol=1e-4)


def test_class_moments_and_fetched_rows_match_numpy(asarray):
    mean, covariance = compute_class_moments(asarray(X), Y, X[0], np.tri(3))
    expected = (X[Y] - X[0]) @ np.tri(3).T
    np.testing.assert_allclose(mean, expected.mean(axis=0))
    np.testing.assert_allclose(covariance, np.cov(expected.T, bias=True))
    np.testing.assert_array_equal(fetch_rows(asarray(X), np.array([3, 8])), X[[3, 8]])


def test_n_components_and_threshold_limit_axes():
    for params, n_expected in (
        ({"n_components": 1}, 1),
        ({"threshold": 1.2}, 2),
        ({"threshold": 4}, 1),
    ):
        np.testing.assert_allclose(QSVD(**params).fit(X, Y).std_ratios_, RATIOS[:n_expected])
    with pytest.raises(ValueError, match="No axis reaches threshold=9"):
        QSVD(threshold=9).fit(X, Y)
    with pytest.warns(RankWarning, match="reduced to 3"):
        assert QSVD(5).fit(X, Y).n_components_ == 3


def test_magic_dataset_matches_scipy():
    dataframe = pd.read_csv(get_data_file("magic04.data"), header=None)
    events, is_gamma = dataframe.iloc[:, :10].to_numpy(), (dataframe[10] == "g").to_numpy()
    signal, background = np.cov(events[is_gamma].T), np.cov(events[~is_gamma].T)
    eigenvalues, eigenvectors = scipy.linalg.eigh(signal, background)
    order = np.argsort(-abs(np.log(eigenvalues)))
    model = QSVD().fit(events, is_gamma)
    np.testing.assert_allclose(model.std_ratios_, np.sqrt(eigenvalues[order]), rtol=1e-9)
    np.testing.assert_allclose(abs(model.components_), abs(eigenvectors.T[order]), rtol=1e-6)
    np.testing.assert_allclose(QSVD().fit(events, dataframe[10]).std_ratios_, 1 / model.std_ratios_)

    rotation = QSVD(orthogonal=True).fit(events, is_gamma)
    singular_vectors = np.linalg.svd(np.linalg.solve(background, signal)).U
    np.testing.assert_allclose(abs(rotation.components_ @ singular_vectors).max(axis=1), 1)
    np.testing.assert_allclose(
        rotation.std_ratios_, compute_std_ratios(rotation.transform(events), is_gamma)
    )
    assert np.all(np.diff(abs(np.log(rotation.std_ratios_))) < 0)


def test_pipeline_matches_qda_accuracy():
    X, y, _ = make_two_classes(std_ratios=(1, 3, 0.2, 1, 1, 1, 1, 1))
    score = cross_val_score(make_pipeline(QSVD(2), GaussianNB()), X, y).mean()
    assert score > cross_val_score(QuadraticDiscriminantAnalysis(), X, y).mean() - 0.005
    assert score > cross_val_score(GaussianNB(), X, y).mean() + 0.05


@pytest.mark.parametrize(
    "modify_input",
    [
        lambda X: np.c_[X, X[:, 0]],
        lambda X: np.c_[0 * X[:, 0] + 7.3, X],
        lambda X: np.float32(np.c_[X, -X.sum(axis=1)]),
        lambda X: np.float32(X * [1e-21, 1e30, 1]),
        lambda X: np.float32(X + 1e4),
        lambda X: X * 1e-250,
        lambda X: np.int16(X * 2000),
        np.ndarray.tolist,
        pd.DataFrame,
    ],
)
def test_ratios_are_invariant_to_redundancy_scale_and_container(modify_input):
    with np.errstate(all="raise"):
        model, rotation = (
            QSVD().fit(modify_input(X), Y),
            QSVD(orthogonal=True).fit(modify_input(X), Y),
        )
    np.testing.assert_allclose(model.std_ratios_, RATIOS, rtol=1e-3)
    assert_recovers(model.transform(modify_input(X)), S)
    gram = rotation.components_ @ rotation.components_.T
    np.testing.assert_allclose(gram, np.eye(3), atol=1e-6)


@pytest.mark.parametrize("storage", ["memmap", "hdf5", "dask"])
def test_streamed_fit_matches_in_memory_fit(storage, tmp_path):
    X, y, _ = make_two_classes(n_samples=60_000)
    with h5py.File(tmp_path / "X.h5", "w") as file, memory_budget(1e6):
        np.save(tmp_path / "X.npy", X)
        stored = {
            "memmap": lambda: np.load(tmp_path / "X.npy", mmap_mode="r"),
            "hdf5": lambda: file.create_dataset("X", data=X),
            "dask": lambda: pytest.importorskip("dask.array").from_array(X, (7000, 2)),
        }[storage]()
        model = QSVD().fit(stored, y)
    np.testing.assert_allclose(model.std_ratios_, compute_std_ratios(model.transform(X), y))
    np.testing.assert_allclose(model.components_, QSVD().fit(X, y).components_)
    assert model.identifiable_.tolist() == [True, True, False]


def test_extreme_ratios_are_accurate():
    X, y, _ = make_two_classes(std_ratios=(1, 1e-5, 1e4))
    np.testing.assert_allclose(QSVD().fit(X, y).std_ratios_, [1e-5, 1e4, 1], rtol=0.06)


@pytest.mark.parametrize("distribution", ["normal", "laplace"])
def test_identically_distributed_classes_warn(distribution):
    for seed, shape in enumerate([(2000, 4), (100, 2), (300, 40), (20_000, 10)]):
        X = getattr(np.random.default_rng(seed), distribution)(size=shape)
        with pytest.warns(IdentifiabilityWarning, match="No component is identifiable"):
            QSVD().fit(X, np.arange(len(X)) % 3 == 0)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (X, 0 * Y, "1 class"),
        (X, np.arange(len(X)) % 3, "3 class"),
        (X, Y[1:], "one label for each"),
        (X, np.where(Y, 1, np.nan), "missing"),
        (X, np.where(Y, "a", None), "missing"),
        (X, pd.Series(["a", "b", None, "a"] * 1000, dtype="string"), "missing"),
        (X, np.arange(len(X)) < 3, "class True is singular: it has 3 sample"),
        (np.c_[X, Y], Y, "singular: along 1 direction"),
        (np.c_[X, Y * S[:, 0] ** 2], Y, "class False is singular"),
        (np.where(np.arange(len(X))[:, None] == 17, np.nan, X), Y, "NaN, first at row 17"),
    ],
)
def test_invalid_input_error_names_the_cause(X, y, message):
    with pytest.raises(ValueError, match=message):
        QSVD().fit(X, y)


@pytest.mark.filterwarnings("ignore")
def test_estimator_passes_scikit_learn_checks():
    check_estimator(QSVD())


def test_format_1_model_loads():
    model = load(SAVED_MODELS / "qsvd-format-1.npz")
    assert model.classes_.tolist() == ["background", "signal"]
    np.testing.assert_allclose(compute_std_ratios(model.transform(X), Y), model.std_ratios_)
