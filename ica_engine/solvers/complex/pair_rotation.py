"""The escape from local maxima of the likelihood, at which two outputs each mix two sources.

Discrete and intermittent sources have such maxima. The pairs whose magnitudes are dependent are
searched for a rotation or shear that lowers their summed histogram entropy. This runs on the host.
"""

import numpy as np
from scipy.special import entr

_MIN_Z_SCORE = 4.0  # of the correlation of two magnitudes
_MAX_PAIRS = 16
_N_BINS, _LIMIT = 32, 3.0  # along each axis, for unit variance
# In nats. At 4,096 samples, the standard error of a pair's entropy is about 0.02.
_MIN_GAIN = 0.1
_GAUSSIAN_ENTROPY = np.log(np.pi * np.e / (2 * _LIMIT / _N_BINS) ** 2)  # of the histogram
_MAX_WEAK_NEGENTROPY = 0.5  # an equal mixture of four on/off sources has 0.1 to 0.3


def _build_rotations() -> np.ndarray:
    """The identity, and a grid of rotations up to 45°, beyond which they only swap the outputs."""
    rings = (0, 1, 2), (22, 12, 2), (34, 18, 2), (45, 12, 1)  # degrees, phases, half turns
    angles = np.radians([angle for angle, count, _ in rings for _ in range(count)])
    phases = np.concatenate([np.arange(count) * turns * np.pi / count for _, count, turns in rings])
    cos, sin = np.cos(angles), np.sin(angles) * np.exp(1j * phases)
    return np.stack([cos, sin, -sin.conj(), cos], axis=1).reshape(-1, 2, 2).astype(np.complex64)


_ROTATIONS = _build_rotations()


def find_pair_rotation(outputs: np.ndarray) -> np.ndarray | None:
    """A matrix that makes the complex `(n, n_samples)` outputs more independent, if any."""
    n_outputs, n_samples = outputs.shape
    rotation, is_rotated = np.eye(n_outputs, dtype=complex), np.zeros(n_outputs, dtype=bool)
    for pair in _find_dependent_pairs(outputs):
        if is_rotated[pair].any():
            continue
        # Two shears undo a correlation. All candidates have a determinant of 1.
        overlap = np.vdot(*outputs[pair]) / n_samples
        shears = np.array([[[1, 0], [-overlap, 1]], [[1, -overlap.conj()], [0, 1]]], np.complex64)
        candidates = np.concatenate([_ROTATIONS, shears])
        entropies = compute_entropies(candidates.reshape(-1, 2) @ outputs[pair])
        entropies = entropies.reshape(-1, 2).sum(axis=1)
        # The sampling error grows as the histograms thin out.
        if entropies[0] - entropies.min() > _MIN_GAIN * max(1, np.sqrt(4096 / n_samples)):
            rotation[np.ix_(pair, pair)], is_rotated[pair] = candidates[entropies.argmin()], True
    return rotation if is_rotated.any() else None


def draw_subspace_rotation(outputs: np.ndarray, seed: int) -> np.ndarray | None:
    """A random matrix on the nearly Gaussian outputs, if three or more of them are dependent.

    An equal mixture of several sources is a local optimum that no rotation of a pair improves.
    """
    weak = np.flatnonzero(compute_entropies(outputs) > _GAUSSIAN_ENTROPY - _MAX_WEAK_NEGENTROPY)
    if len(weak) < 3 or len(np.unique(_find_dependent_pairs(outputs[weak]))) < 3:
        return None
    rotation, shape = np.eye(len(outputs), dtype=complex), (len(weak), 2 * len(weak))
    rotation[np.ix_(weak, weak)] = np.random.default_rng(seed).normal(size=shape).view(complex)
    return rotation


def _find_dependent_pairs(outputs: np.ndarray) -> np.ndarray:
    """The `(n_pairs, 2)` indices whose magnitudes, or whose pauses, correlate most."""
    magnitudes, pairs = abs(outputs), np.triu_indices(len(outputs), 1)
    features = np.stack([magnitudes, 1 / (1 + np.square(4 * magnitudes))])
    features -= features.mean(axis=2, keepdims=True)
    features /= features.std(axis=2, keepdims=True) + 1e-12
    z_scores = abs(features @ features.mT).max(axis=0)[pairs] / np.sqrt(outputs.shape[1])
    n_pairs = min(int(np.count_nonzero(z_scores > _MIN_Z_SCORE)), _MAX_PAIRS)
    return np.asarray(np.transpose(pairs)[np.argsort(-z_scores)[:n_pairs]])


def compute_entropies(outputs: np.ndarray) -> np.ndarray:
    """The entropy of each row's histogram in the complex plane."""
    parts = outputs.astype(np.complex64, copy=False).view(np.float32)
    # Zero is the center of a bin, so that an inactive source fills only one.
    bins = np.clip(parts * (_N_BINS / 2 / _LIMIT) + (_N_BINS + 1) / 2, 0, _N_BINS - 1).astype(
        np.int32
    )
    cells = bins[:, ::2] * _N_BINS + bins[:, 1::2] + np.arange(len(bins))[:, None] * _N_BINS**2
    counts = np.bincount(cells.ravel(), minlength=len(bins) * _N_BINS**2).reshape(len(bins), -1)
    return np.asarray(entr(counts / outputs.shape[1]).sum(axis=1))
