"""Saving and loading: round trips, files of earlier formats, and corrupted files."""

import json

import numpy as np
import pandas as pd
import pytest

from ica_engine import FastICA, SubbandICA, estimators, load
from ica_engine.backends.arrays import to_host
from ica_engine.estimators.base.estimator import BaseModel

from ...support import SAVED_MODELS, make_mixture

X = make_mixture(n_channels=5).X


@pytest.fixture
def model_path(tmp_path):
    FastICA().fit(X).save(path := tmp_path / "model.npz")
    return path


def test_round_trip_preserves_attributes_on_every_backend(asarray, tmp_path):
    model = FastICA(4, n_restarts=3, fun_args={"alpha": 1.5}, w_init=np.eye(4))
    model.fit(asarray(np.float32(X))).save(tmp_path / "no suffix")
    loaded = load(tmp_path / "no suffix")
    assert vars(loaded).keys() == vars(model).keys()
    for name, value in vars(model).items():
        pairs = (
            zip(value, loaded.restarts_, strict=True)
            if name == "restarts_"
            else [(value, getattr(loaded, name))]
        )
        for expected, actual in pairs:
            np.testing.assert_array_equal(actual, to_host(expected), strict=True)


@pytest.mark.parametrize("make_rng", [np.random.RandomState, np.random.default_rng])
def test_round_trip_preserves_random_generator_state(make_rng, tmp_path):
    model = FastICA(random_state=make_rng(5)).fit(X)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").random_state.normal() == model.random_state.normal()


def test_refit_error_names_the_callable_that_was_not_saved(tmp_path):
    model = FastICA(select=np.max).fit(X)
    model.save(tmp_path / "first")
    load(tmp_path / "first").save(tmp_path / "second")
    loaded = load(tmp_path / "second")
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X))
    with pytest.raises(ValueError, match="max was not saved"):
        loaded.fit(X)


@pytest.mark.parametrize(
    "path", sorted(SAVED_MODELS.glob("*-format-1.npz")), ids=lambda path: path.stem
)
def test_every_format_1_file_round_trips_unchanged(path, tmp_path):
    model = load(path)
    assert path.name.startswith(type(model).__name__.lower())
    model.save(tmp_path / "again.npz")
    with np.load(path) as original, np.load(tmp_path / "again.npz") as resaved:
        original_header, resaved_header = (
            json.loads(str(archive["header"])) for archive in (original, resaved)
        )
        assert resaved_header["fitted"] == original_header["fitted"]
        for name in set(original) - {"header"}:
            np.testing.assert_array_equal(resaved[name], original[name], strict=True)


def test_every_estimator_has_a_format_1_file():
    exports = [getattr(estimators, name) for name in estimators.__all__]
    names = {
        cls.__name__ for cls in exports if isinstance(cls, type) and issubclass(cls, BaseModel)
    }
    assert {
        name for name in names if not (SAVED_MODELS / f"{name.lower()}-format-1.npz").exists()
    } == set()


def test_round_trip_preserves_nested_estimator_parameters(tmp_path):
    inner = FastICA(w_init=np.eye(4), fun_args={"alpha": 1.5})
    model = SubbandICA(inner, 4).fit(X)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    np.testing.assert_array_equal(loaded.fit(X).components_, model.components_)


def test_format_1_file_loads():
    model = load(SAVED_MODELS / "fastica-format-1.npz")
    assert (type(model), model.n_restarts, model.fun_args) == (FastICA, 2, {"alpha": 1.5})
    assert model.restarts_.converged.tolist() == model.identifiable_.tolist() == [True, True]
    # It was fitted to unit-variance sources mixed as left = 2a + b, right = a + b, plus 10.
    np.testing.assert_allclose(model.mixing_, [[2, 1], [1, 1]], atol=0.03)
    sources = model.transform(pd.DataFrame({"left": [12.0], "right": [11.0]}))
    np.testing.assert_allclose(sources, [[1, 0]], atol=0.03)


def test_failed_save_preserves_the_existing_file(model_path, monkeypatch):
    def raise_disk_full(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    original = model_path.read_bytes()
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        FastICA(2).fit(X).save(model_path)
    assert model_path.read_bytes() == original
    assert list(model_path.parent.iterdir()) == [model_path]


def test_corrupted_file_is_rejected_or_loads_unchanged(model_path):
    content, expected = model_path.read_bytes(), load(model_path).components_
    for length in 0, 10, len(content) // 2, len(content) - 1:
        model_path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            load(model_path)
    for offset in range(0, len(content), 13):
        model_path.write_bytes(
            content[:offset] + bytes([content[offset] ^ 0x41]) + content[offset + 1 :]
        )
        try:
            np.testing.assert_array_equal(load(model_path).components_, expected)
        except ValueError as error:
            assert "damaged" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"estimator": "Future"}, "Upgrade"),
        ({"format": "other"}, "not an ica-engine model"),
        ({"fitted": {}}, "damaged"),
    ],
)
def test_unsupported_header_is_rejected(model_path, overrides, message):
    with np.load(model_path) as archive:
        arrays = dict(archive)
    arrays["header"] = json.dumps(json.loads(str(arrays["header"])) | overrides)
    np.savez(model_path, **arrays)
    with pytest.raises(ValueError, match=message):
        load(model_path)


def test_pickled_arrays_are_rejected(tmp_path):
    np.savez(tmp_path / "pickled.npz", header=np.array({"a": 1}, dtype=object))
    with pytest.raises(ValueError, match="not an ica-engine model"):
        load(tmp_path / "pickled.npz")
