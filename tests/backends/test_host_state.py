"""Transfers of solver state, on the NumPy stand-in for CuPy."""

import threading
import time

import numpy as np
import pytest

from asv_bench.launch_count.arrays import COUNTS, DeviceArray
from asv_bench.launch_count.stand_in import use_stand_in
from ica_engine.backends import threads
from ica_engine.backends.host_state import (
    download_tree,
    offload_to_samples,
    place_state,
    upload_tree,
)
from ica_engine.backends.settings import configure_backend


@pytest.fixture
def samples():
    with use_stand_in() as cupy:
        on_device = cupy.asarray(np.arange(12.0).reshape(3, 4))
        COUNTS.reset_counts()
        yield on_device


def test_tree_round_trip_takes_one_copy_for_each_dtype(samples):
    matrix, indices = np.arange(15.0).reshape(3, 5).T, np.arange(3)
    tree = (matrix, {"indices": indices, "name": "tanh", "scale": np.ones(())}, matrix[::-1], None)
    uploaded = upload_tree(tree, samples)
    assert isinstance(uploaded[1]["indices"], DeviceArray)
    assert (uploaded[2].data.ptr - uploaded[0].data.ptr) % 16 == 0
    np.testing.assert_equal(download_tree(uploaded), tree)
    assert COUNTS.operations == {"upload": 2, "download": 2}


def test_strided_views_share_one_download(samples):
    actual = download_tree((samples[:, :3], samples[::-1, 3], samples.T))
    expected = np.arange(12.0).reshape(3, 4)
    np.testing.assert_equal(actual, (expected[:, :3], expected[::-1, 3], expected.T))
    assert COUNTS.operations == {"download": 1}


def test_offloaded_result_is_where_the_operands_are(samples):
    project = offload_to_samples(lambda samples, rows: rows @ samples)
    np.testing.assert_equal(project(samples, np.ones(3)), [12, 15, 18, 21])
    assert isinstance(project(samples, upload_tree(np.ones(3), samples)), DeviceArray)


def test_state_is_placed_by_its_size(samples):
    on_device = place_state(np.eye(3), samples, n_values=10**6)
    assert isinstance(on_device, DeviceArray)
    np.testing.assert_equal(place_state(on_device, samples, n_values=9), np.eye(3))
    assert isinstance(place_state(np.eye(3), np.ones((3, 4)), n_values=10**6), np.ndarray)


def test_device_jobs_stay_in_the_calling_thread(samples, monkeypatch):
    monkeypatch.setattr(threads.blas, "get_thread_share", lambda limit: 4 if limit else 1)

    def get_thread_id(_):
        time.sleep(0.01)
        return threading.get_ident()

    with threads.use_thread_pool():
        with configure_backend(samples, 3):
            assert set(threads.parallel_map(get_thread_id, range(4))) == {threading.get_ident()}
        assert len(set(threads.parallel_map(get_thread_id, range(4)))) > 1
