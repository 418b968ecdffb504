"""Several recordings in one launch, and a file that streams to the kernels."""

import numpy as np
import pytest

from ica_engine import FastICA, fit_many, memory_budget
from ica_engine.backends.arrays import asarray_like, to_host
from ica_engine.validation import input_loading

from ..support import make_mixture


@pytest.mark.parametrize(("n_channels", "kernel_name"), [(3, "fastica_solve"), (9, "moments_half")])
def test_recordings_and_restarts_share_each_launch(on_gpu, request, n_channels, kernel_name):
    if kernel_name == "moments_half":
        request.getfixturevalue("separate_passes")
    gpu, reference = on_gpu
    data = [make_mixture(n_channels, length, seed=length).X for length in (950, 1050)]
    models = fit_many(FastICA(n_restarts=2), [asarray_like(X, reference) for X in data])
    for X, model in zip(data, models, strict=True):
        cosines = np.diag(to_host(model.components_) @ FastICA(n_restarts=2).fit(X).mixing_)
        assert abs(1 - cosines).max() < 1e-4
    if hasattr(gpu, "launched"):
        n_launches = sum(kernel.name == kernel_name for kernel in gpu.launched)
        n_iter = max(to_host(model.restarts_.n_iter).max() for model in models)
        # The host polls every 8 iterations or sooner, and the verification takes up to 4 launches.
        assert 0 < n_launches <= (1 if kernel_name == "fastica_solve" else n_iter + 7) + 4


def test_file_streams_to_the_device(on_gpu, tmp_path, monkeypatch):
    X = make_mixture(3, 30_000).X
    np.save(tmp_path / "data.npy", X)
    monkeypatch.setattr(input_loading, "to_backend", lambda x, _: asarray_like(x, on_gpu[1]))
    monkeypatch.setattr("ica_engine.chunking.streams.get_cache_limit_bytes", lambda _: 0)
    with memory_budget(1e6):
        ica = FastICA().fit(np.load(tmp_path / "data.npy", mmap_mode="r"))
    np.testing.assert_allclose(ica.components_, FastICA().fit(X).components_, atol=1e-3)
