"""The mixed-precision schedule and the storage dtype, against tabulated expectations."""

import numpy as np
import pytest

from ica_engine.backends.arrays import to_host
from ica_engine.reductions.contrasts import Contrast
from ica_engine.solvers import _precision
from ica_engine.solvers._interface import StoppingCriteria
from ica_engine.solvers._precision import build_precision_schedule, select_storage_dtype

RESOLUTIONS = {"cosine": _precision.COSINE_RESOLUTION, "gradient": _precision.GRADIENT_RESOLUTION}
WHITENED = np.random.default_rng(0).normal(size=(3, 50))
MAX_ITER = 77


def describe_schedule(resolution, dtype, tol, tensor_contrast=None):
    """Each stage's (arithmetic, tol, stall_error). Every stage must keep `max_iter`."""
    criteria = StoppingCriteria(tol, MAX_ITER)
    schedule = build_precision_schedule(
        WHITENED.astype(dtype), criteria, RESOLUTIONS[resolution], tensor_contrast
    )
    assert {stage.criteria.max_iter for stage in schedule} == {MAX_ITER}
    return [
        (
            "float16" if samples.tensor_cores else samples.whitened.dtype.name,
            criteria.tol,
            stall_error,
        )
        for samples, criteria, stall_error in schedule
    ]


@pytest.mark.parametrize(
    ("resolution", "tol", "expected"),
    [
        ("cosine", 1e-4, [("float32", 1e-4, 0)]),
        ("cosine", 1e-7, [("float32", 1e-7, 0)]),
        ("cosine", 9e-8, [("float32", 1e-7, 1e-7), ("float64", 9e-8, 0)]),
        ("cosine", 0, [("float32", 1e-7, 1e-7), ("float64", 0, 0)]),
        ("gradient", 1e-4, [("float32", 1e-4, 0)]),
        ("gradient", 1e-5, [("float32", 1e-5, 0)]),
        ("gradient", 9e-6, [("float32", 9e-6, 1e-5), ("float64", 9e-6, 0)]),
        ("gradient", 1e-9, [("float32", 1e-6, 1e-5), ("float64", 1e-9, 0)]),
        ("gradient", 0, [("float32", 1e-6, 1e-5), ("float64", 0, 0)]),
    ],
)
def test_float64_schedule_has_float64_stage_only_for_tight_tol(resolution, tol, expected):
    assert describe_schedule(resolution, np.float64, tol) == expected


@pytest.mark.parametrize("resolution", RESOLUTIONS)
@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-12, 0])
def test_float32_schedule_has_one_stage(resolution, tol):
    assert describe_schedule(resolution, np.float32, tol) == [("float32", tol, 0)]


@pytest.mark.parametrize(
    ("dtype", "tol", "expected"),
    [
        (np.float32, 1e-4, [("float16", 1e-4, 0)]),
        (np.float32, 1e-6, [("float16", 1e-6, 0)]),
        (np.float32, 1e-9, [("float16", 1e-6, 1e-6), ("float32", 1e-9, 0)]),
        (np.float64, 1e-4, [("float16", 1e-4, 0)]),
        (np.float64, 5e-7, [("float16", 1e-6, 1e-6), ("float32", 5e-7, 0)]),
        (
            np.float64,
            1e-9,
            [("float16", 1e-6, 1e-6), ("float32", 1e-7, 1e-7), ("float64", 1e-9, 0)],
        ),
    ],
)
def test_schedule_starts_on_tensor_cores_if_preferred(monkeypatch, dtype, tol, expected):
    monkeypatch.setattr(_precision, "prefers_tensor_cores", lambda *_: True)
    assert describe_schedule("cosine", dtype, tol, Contrast()) == expected


def test_tensor_core_stage_needs_gpu_and_contrast(monkeypatch):
    expected = [("float32", 1e-4, 0)]
    assert describe_schedule("cosine", np.float32, 1e-4, Contrast()) == expected
    monkeypatch.setattr(_precision, "prefers_tensor_cores", lambda *_: True)
    assert describe_schedule("cosine", np.float32, 1e-4) == expected


def test_stages_hold_rounded_copy_and_original_samples(asarray):
    whitened, criteria = asarray(WHITENED), StoppingCriteria(1e-9, MAX_ITER)
    first, last = build_precision_schedule(whitened, criteria, RESOLUTIONS["gradient"])
    np.testing.assert_array_equal(
        to_host(first.samples.whitened), WHITENED.astype(np.float32), strict=True
    )
    assert last.samples.whitened is whitened


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("resolution", "tol", "expected"),
    [
        ("cosine", 1e-7, np.float32),
        ("cosine", 9e-8, np.float64),
        ("gradient", 1e-5, np.float32),
        ("gradient", 9e-6, np.float64),
    ],
)
def test_storage_dtype_is_float32_if_it_resolves_tol(dtype, resolution, tol, expected):
    assert select_storage_dtype(WHITENED.astype(dtype), tol, RESOLUTIONS[resolution]) == expected
