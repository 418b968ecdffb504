"""Properties of every estimator, on mixtures whose shape and scales are drawn from a seed."""

from collections.abc import Callable
from typing import NamedTuple

import array_api_strict
import numpy as np
import pytest

from ica_engine import QSVD, FastICA, GeneticICA, OvercompleteICA, SubbandICA, WitnessFilter
from ica_engine.backends.arrays import to_host

from ..estimator_cases import METHODS
from .overcomplete.test_overcomplete import make_notes, make_panning_matrix


class PropertyCase(NamedTuple):
    make_estimator: Callable
    draw_data: Callable
    """Draws X, (n_samples, n_channels), with a unique solution, from a random generator."""
    rtol: float = 0.01
    """Relative RMS tolerance between two fits, which start differently and stop at `tol`."""
    n_seeds: int = 3


def make_mixture_sampler(method, max_sources=4):
    def draw_mixture(rng):
        n_sources, n_samples = rng.integers(2, max_sources + 1), rng.integers(3000, 5000)
        S = method.make_mixture(n_sources, n_samples, seed=rng.integers(2**31)).S
        scales = 0.6 ** np.arange(n_sources)  # sources of equal variance have no unique order
        return (S / S.std(axis=0) * scales) @ draw_orthonormal_mixing(rng, n_sources)

    return draw_mixture


def draw_orthonormal_mixing(rng, n_sources):
    """Return orthonormal rows, (n_sources, n_channels), with up to two more channels than rows."""
    return np.linalg.qr(rng.normal(size=(n_sources + rng.integers(3), n_sources))).Q.T


def draw_overcomplete_mixture(rng):
    S = make_notes(3, 500 * rng.integers(12, 20), rng.integers(2**31)) * [1, 0.7, 0.5]
    return S @ make_panning_matrix(*(rng.uniform(0, 180) + np.array([0, 50, 110]))).T


def draw_two_class_data(rng):
    n_sources, n_samples = rng.integers(2, 6), rng.integers(1000, 3000)
    scales = np.where(make_labels(n_samples)[:, None], (-1.5) ** np.arange(n_sources), 1)
    return (rng.normal(size=scales.shape) * scales) @ draw_orthonormal_mixing(rng, n_sources)


def draw_witnesses(rng):
    return rng.normal(size=(rng.integers(1000, 3000), rng.integers(1, 6)))


def make_labels(n_samples):
    return np.arange(n_samples) % 2


draw_laplace_mixture = make_mixture_sampler(METHODS["ICA"])
CASES = {
    name: PropertyCase(method.make_estimator, make_mixture_sampler(method))
    for name, method in METHODS.items()
} | {
    # For these two, the initialization selects among solutions that differ by sampling error.
    "deflation": PropertyCase(METHODS["deflation"].make_estimator, draw_laplace_mixture, rtol=0.05),
    "GeneticICA": PropertyCase(
        GeneticICA, make_mixture_sampler(METHODS["ICA"], 2), rtol=0.05, n_seeds=1
    ),
    "SubbandICA": PropertyCase(lambda: SubbandICA(FastICA(), 3), draw_laplace_mixture, n_seeds=1),
    "OvercompleteICA": PropertyCase(OvercompleteICA, draw_overcomplete_mixture),
    "QSVD": PropertyCase(QSVD, draw_two_class_data, rtol=1e-5),
    "WitnessFilter": PropertyCase(lambda: WitnessFilter(lags=1), draw_witnesses, rtol=1e-5),
}
every_case_and_seed = pytest.mark.parametrize(
    ("case", "seed"),
    [
        pytest.param(case, seed, id=f"{name}-{seed}")
        for name, case in CASES.items()
        for seed in range(case.n_seeds)
    ],
)


def make_target(X):
    coupled = X[:, 0] / max(abs(X[:, 0]).max(), np.float64(1e-300))
    return np.roll(coupled, 1) + 0.1 * np.random.default_rng(0).normal(size=len(X))


def fit_and_transform(case, X, original):
    """Return the model fitted to `X` and its outputs. WitnessFilter's target is from `original`."""
    model = case.make_estimator()
    if isinstance(model, WitnessFilter):
        target = make_target(original)
        return model, model.fit(X, target).subtract(X, target)
    return model, model.fit(X, make_labels(len(original))).transform(X)


def to_strict_device(X, rng):
    return array_api_strict.asarray(X, device=array_api_strict.Device("device1"))


INVARIANT_TRANSFORMS = {
    "order": lambda X, rng: np.roll(X, 1, axis=1)[:, rng.permutation(X.shape[1])],
    "scale": lambda X, rng: X * 10 ** rng.uniform(-12, 12, X.shape[1]),
    "offset": lambda X, rng: X + 10 ** rng.uniform(0, 6) * rng.normal(size=X.shape[1]),
    "float32": lambda X, rng: X.astype(np.float32),
    "backend": to_strict_device,
}


def compute_rms(x):
    return np.sqrt(np.mean(x**2, axis=0))


@every_case_and_seed
def test_outputs_are_invariant_to_channel_representation(case, seed):
    rng = np.random.default_rng(seed)
    X = case.draw_data(rng)
    _, expected = fit_and_transform(case, X, X)
    for name, transform in INVARIANT_TRANSFORMS.items():
        if transform is not to_strict_device or seed == 0:
            actual = to_host(fit_and_transform(case, transform(X, rng), X)[1])
            assert actual.shape == expected.shape, name
            assert np.max(compute_rms(actual - expected) / compute_rms(expected)) < case.rtol, name


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@every_case_and_seed
def test_round_trip_is_accurate_relative_to_each_channel_scale(case, seed, dtype):
    rng = np.random.default_rng(seed)
    original = case.draw_data(rng)
    offsets = rng.normal(size=original.shape[1])
    X = INVARIANT_TRANSFORMS["scale"](original + offsets, rng).astype(dtype)
    model, outputs = fit_and_transform(case, X, original)
    if isinstance(model, WitnessFilter):
        actual, expected = outputs + model.predict(X), make_target(original)
    else:
        actual, expected = model.inverse_transform(outputs), X
    assert np.all(abs(actual - expected) <= 100 * np.finfo(dtype).eps * abs(expected).max(axis=0))


def add_spikes(X, rng):
    X[rng.integers(len(X), size=2)] = np.finfo(X.dtype).max ** rng.uniform(0.1, 0.9)
    return X


def scale_to_dtype_max(X, rng):
    return X / abs(X).max() * np.finfo(X.dtype).max


DEGENERATE_TRANSFORMS = {
    "two samples": lambda X, rng: X[:2],
    "a few samples": lambda X, rng: X[: rng.integers(3, 20)],
    "one channel": lambda X, rng: X[:, :1],
    "one direction": lambda X, rng: X[:, :1] * X[0],
    "two distinct rows": lambda X, rng: X[rng.integers(2, size=len(X))],
    "one row that differs": lambda X, rng: X * (np.arange(len(X)) == rng.integers(len(X)))[:, None],
    "mostly zeros": lambda X, rng: X * (rng.random(X.shape) < 0.02),
    "signs": lambda X, rng: np.sign(X),
    "a ramp": lambda X, rng: np.cumsum(np.ones_like(X), axis=0) ** np.arange(X.shape[1]),
    "one-hot": lambda X, rng: X.max(axis=1, keepdims=True) == X,
    "nearly constant": lambda X, rng: 1 + np.round(X) * np.finfo(X.dtype).eps,
    "subnormal": lambda X, rng: X * 100 * np.finfo(X.dtype).smallest_subnormal,
    "tiny": lambda X, rng: X * np.finfo(X.dtype).tiny,
    "largest": scale_to_dtype_max,
    "largest, of one sign": lambda X, rng: abs(scale_to_dtype_max(X, rng)),
    "spikes": add_spikes,
    "every magnitude": lambda X, rng: X * np.finfo(X.dtype).max ** rng.uniform(-0.9, 0.9, X.shape),
}
OUT_OF_RANGE = ("subnormal", "tiny", "largest", "largest, of one sign")


def get_expected_causes(name):
    """Return the phrases, one of which the ValueError for the transform `name` must contain."""
    return ("overflow",) if name in OUT_OF_RANGE else ("constant", "is singular:", "needs at least")


@pytest.mark.filterwarnings("ignore::UserWarning")  # NumPy's own warnings stay errors
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@every_case_and_seed
def test_finite_input_gives_finite_output_or_names_the_cause(case, seed, dtype):
    rng, error_messages = np.random.default_rng(seed), {}
    for name, transform in DEGENERATE_TRANSFORMS.items():
        original = rng.laplace(size=(rng.integers(100, 300), rng.integers(2, 4))).astype(dtype)
        X = transform(original, rng).astype(dtype)
        try:
            assert np.isfinite(fit_and_transform(case, X, X)[1]).all(), name
        except ValueError as error:
            error_messages[name] = str(error)
    assert len(error_messages) < len(DEGENERATE_TRANSFORMS) / 2
    for name, message in error_messages.items():
        assert any(cause in message for cause in get_expected_causes(name)), (name, message)
