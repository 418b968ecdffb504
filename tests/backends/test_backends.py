"""Every backend fits the same model, and returns arrays of the input's type."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from ica_engine import FastICA
from ica_engine.backends.arrays import BackendError, import_backend, to_host

from ..support import assert_recovers, make_mixture, require_gpu

ARRAY_ATTRIBUTES = ["components_", "mixing_", "mean_", "whitening_", "explained_variance_ratio_"]


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((4, 2000), np.float64, {"n_restarts": 3}),
        ((4, 2000, 6), np.float32, {"algorithm": "deflation", "fun": "exp"}),
        ((6, 40_000), np.float64, {"fun": "cube", "tol": 1e-12}),
    ],
)
def test_backends_agree_on_components_order_and_sign(asarray, shape, dtype, options):
    X = make_mixture(*shape).X.astype(dtype)
    X_backend = asarray(X)
    reference, model = FastICA(**options).fit(X), FastICA(**options).fit(X_backend)
    sources = model.transform(X_backend)
    pairs = [
        *((getattr(model, name), getattr(reference, name)) for name in ARRAY_ATTRIBUTES),
        (sources, reference.transform(X)),
        (model.inverse_transform(sources), X),
        (model.remove(X_backend, [1]), reference.remove(X, [1])),
    ]
    for actual, expected in pairs:
        assert type(actual) is type(X_backend)
        assert (actual.dtype, actual.device) == (X_backend.dtype, X_backend.device)
        np.testing.assert_allclose(to_host(actual), expected, atol=1e-4 * np.abs(expected).max())
    assert to_host(model.identifiable_).all()
    # A model applies to arrays of any other backend.
    np.testing.assert_allclose(
        model.transform(X), to_host(reference.transform(X_backend)), atol=1e-3
    )


@pytest.mark.parametrize("backend", ["numpy", "jax", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_explicit_backend_returns_the_input_array_type(asarray, backend):
    if backend == "cupy":
        require_gpu()
    X, S, _ = make_mixture()
    model = FastICA(backend=backend).fit(asarray(X))
    assert type(model.components_) is type(asarray(X))
    assert_recovers(model.transform(asarray(X)), S)


def test_jax_keeps_float64_without_changing_the_global_setting():
    _, S, mixing = make_mixture()
    X = (S * [1, 1, 1, 1e-10]) @ mixing.T
    assert_recovers(FastICA(4, backend="jax").fit_transform(X), S)
    assert jax.numpy.asarray(X).dtype == np.float32


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_jax_computes_in_float32_when_x64_is_disabled(dtype):
    X, S, _ = make_mixture()
    X_backend = jax.numpy.asarray((1000 * X).astype(dtype))
    model = FastICA().fit(X_backend)
    for sources in model.transform(X_backend), jax.jit(model.transform)(X_backend):
        assert sources.dtype == model.components_.dtype == np.float32
        assert_recovers(sources, S)


def test_jax_compiles_once_for_each_shape(caplog):
    FastICA(backend="jax").fit(make_mixture(3, 777).X)
    with jax.log_compiles():
        FastICA(backend="jax", random_state=1).fit(make_mixture(3, 777, seed=1).X)
        assert not caplog.records
        FastICA(backend="jax").fit(make_mixture(3, 778).X)
        assert caplog.records


def test_progress_bar_counts_iterations_on_jax(capsys):
    model = FastICA(backend="jax", progress=True).fit(make_mixture().X)
    assert f"{model.n_iter_}/{model.n_iter_}" in capsys.readouterr().err


@pytest.mark.parametrize(("backend", "module"), [("jax", "jax.numpy"), ("cupy", "cupy")])
def test_missing_backend_error_names_the_install_command(monkeypatch, backend, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BackendError, match="pip install"):
        import_backend(backend)


def test_importing_and_fitting_load_no_optional_library():
    program = (
        "import sys, numpy, ica_engine\n"
        "ica_engine.FastICA().fit(numpy.random.default_rng(0).laplace(size=(999, 2)))\n"
        "assert not {'cupy', 'jax', 'matplotlib', 'mne', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
