import numpy as np
import pytest

from ica_engine import metrics
from ica_engine.backends.arrays import to_host
from ica_engine.metrics import amari_index


def test_amari_index_matches_known_values(asarray):
    unmixing = np.array(
        [[[0, -3], [2, 0]], [[1, 0.5], [0, 2]], [[1, 1], [1, -1]], [[0, 0], [0, 0]]]
    )
    actual = amari_index(asarray(unmixing), np.eye(2))
    np.testing.assert_allclose(to_host(actual), [0, (0.5 + 0.25) / 4, 1, 1])


def test_amari_index_rejects_mismatched_shapes():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(3, 3\)"):
        amari_index(np.ones((2, 3)), np.eye(3))


def test_amari_index_uses_the_modulus_of_complex_entries(asarray):
    unmixing = np.array([[[1, 1j], [1j, 1]], [[0, 3j], [1 - 1j, 0]], [[1j, 0.3 + 0.4j], [0, 2]]])
    expected = [1, 0, (0.5 + 0.25) / 4]
    for matrices in ((asarray(unmixing), np.eye(2)), (asarray(np.eye(2)), unmixing)):
        np.testing.assert_allclose(to_host(amari_index(*matrices)), expected, rtol=1e-6)


def test_global_matrix_test_supports_complex_matrices(asarray):
    unmixing = np.array([[[1, 1j], [1j, 1]], [[1, 1j], [2j, -2]]])  # unitary rows; rank 1
    result = metrics.global_matrix_test(asarray(unmixing), np.eye(2))
    assert to_host(result.rank).tolist() == [2, 1]
    np.testing.assert_allclose(to_host(result.determinant), [1, 0], atol=1e-6)
    np.testing.assert_allclose(to_host(result.matrix)[0], unmixing[0] / np.sqrt(2), rtol=1e-6)


@pytest.mark.parametrize(
    "name", ["sdr", "sir", "sar", "snr", "r_sn", "mutual_information_reduction"]
)
def test_signal_metrics_reject_a_complex_argument(name):
    first = np.random.default_rng(0).laplace(size=(100, 2))
    second = np.eye(2) if name == "mutual_information_reduction" else first
    for arguments in ((first * 1j, second), (first, second * 1j)):
        with pytest.raises(ValueError, match=r"must be real.*complex128"):
            getattr(metrics, name)(*arguments)
