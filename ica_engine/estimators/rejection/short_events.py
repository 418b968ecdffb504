"""Events of a few windows, judged by the directions of their own rows."""

import numpy as np
from scipy.special import bdtrc

from ...backends.elementwise import row_dot
from ...chunking.spans import NO_SPANS, find_covered, mask_to_spans
from .baseline import InlierModel
from .windows import WindowStatistics, get_large_distance, get_noise_distance, get_tail_bound

_MAX_RANK = 3  # above it, the peaks of artifacts are rarely collinear by chance
_MAX_EVENT_WINDOWS = 5
_MAX_EVENTS = 30  # more are impacts, which ring in several directions
_MIN_COINCIDENCE = 0.1  # a floor for the estimated probability, so that two events never suffice
_MIN_LEVERAGE = 0.25  # of the peaks together; less hardly changes the covariance
_SIGNIFICANCE = 0.005
_MIN_TWIN_FRACTION = 1 / 3  # of the pairs: half if the peak is either lobe of a biphasic waveform
_MAX_CREST = 50  # of a window's peak to its median; Gaussian noise has about 12
_MAX_INLIER_VARIANCE = 0.02  # along a burst, relative to that of the channels
_MIN_SECOND_CHANNEL = 0.1  # of a burst's amplitude, relative to its strongest channel
_ORDINARY_AMPLITUDE = 4  # in standard deviations of a channel


def find_multidirectional_events(
    windows: WindowStatistics, inliers: InlierModel, flat_spans: np.ndarray, n_samples: int
) -> np.ndarray:
    """The spans of short loud stretches, among two or three sources.

    A source's event lies along one line, unless another source is extreme by coincidence. If more
    events are off their line than that explains, they are heartbeats, impacts or artifacts. Only
    artifacts are few and differ from one another.
    """
    if not 1 < inliers.rank <= _MAX_RANK:
        return NO_SPANS
    distances, is_valid = windows.peak_distance, ~find_covered(windows.peak_index, flat_spans)
    threshold = max(
        get_tail_bound(inliers.median, inliers.rank, n_samples), get_large_distance(inliers)
    )
    if not len(events := mask_to_spans(is_raised := is_valid & (distances > threshold / 2))):
        return NO_SPANS
    peak_distances = np.maximum.reduceat(distances * is_raised, events[:, 0])
    residuals = np.maximum.reduceat(windows.peak_residual * is_raised, events[:, 0])
    lengths = events[:, 1] - events[:, 0]
    is_short = (lengths <= _MAX_EVENT_WINDOWS) & (peak_distances > threshold)
    is_off_line = is_short & (residuals > threshold / 2)
    if not 0 < (count := np.count_nonzero(is_off_line)) <= _MAX_EVENTS:
        return NO_SPANS
    if peak_distances[is_off_line].sum() < _MIN_LEVERAGE * n_samples:
        return NO_SPANS
    n_windows = lengths[is_off_line].sum()
    rate = (lengths.sum() - n_windows) / max(np.count_nonzero(is_valid) - n_windows, 1)
    coincidence = max(1 - (1 - rate) ** (n_windows / count), _MIN_COINCIDENCE)
    if bdtrc(count - 1, np.count_nonzero(is_short), coincidence) > _SIGNIFICANCE:
        return NO_SPANS
    indices = [start + distances[start:stop].argmax() for start, stop in events[is_off_line]]
    peaks = windows.peaks[np.cumsum(distances > get_large_distance(inliers))[indices] - 1]
    products, squares = peaks @ peaks.T, row_dot(peaks, peaks)
    offsets = np.minimum.outer(squares, squares) - products**2 / np.maximum.outer(squares, squares)
    # Two events are twins if their peaks point the same way, to within their other rows' spread.
    tolerance = max(get_noise_distance(inliers), np.median(residuals[is_off_line]) / 10)
    n_twins = np.count_nonzero((products > 0) & (offsets < tolerance)) - count
    # Among so many artifacts, the few events on a line are more of them.
    events = events[is_short if count > 0.75 * np.count_nonzero(is_short) else is_off_line]
    is_repeated = n_twins >= _MIN_TWIN_FRACTION * count * (count - 1)
    return NO_SPANS if is_repeated else np.asarray(np.append(windows.start, n_samples)[events])


def find_source_bursts(
    windows: WindowStatistics, indices: np.ndarray, vectors: np.ndarray, inliers: InlierModel
) -> np.ndarray:
    """Mask the windows at `indices`, whose peaks are `vectors`, that hold a source's only activity.

    Their rows are sustained along one line, which involves several channels. The other rows have
    almost no variance along it, so rejecting these would lose a source and gain nothing.
    """
    distances = windows.peak_distance[indices]
    adjacent = windows.peak_residual.take(indices[:, None] + np.arange(-1, 2), mode="clip")
    is_burst = adjacent.max(axis=1) < 3 * get_large_distance(inliers)
    is_burst &= distances < _MAX_CREST * windows.level[indices]
    if not is_burst.any() or len(inliers.whitening) < 2:
        return np.zeros(len(indices), dtype=bool)
    scale = abs(inliers.whitening).max(axis=1, keepdims=True) + 1e-300
    dewhitening = np.linalg.pinv(inliers.whitening / scale)
    offsets = abs(vectors @ (dewhitening / (np.linalg.norm(dewhitening, axis=0) + 1e-300)))
    second, first = np.sort(offsets)[:, -2:].T
    is_burst &= row_dot(offsets, offsets) < _MAX_INLIER_VARIANCE * distances
    return np.asarray(
        is_burst & (second > np.minimum(_MIN_SECOND_CHANNEL * first, _ORDINARY_AMPLITUDE))
    )
