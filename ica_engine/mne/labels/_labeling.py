"""One label for each component, from all the methods that apply to a recording."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy  # imports its subpackages lazily

from ...backends.arrays import to_host
from ...dsp.pulses import find_regular_pulses
from . import _iclabel as iclabel
from ._correlation import iter_correlated
from ._coverage import find_iclabel_restriction, pick_located_eeg
from ._find_bads import MIN_HEART_KURTOSIS, iter_mne_labels
from ._label import UNCLASSIFIED, Label, Reference
from .positions import add_standard_positions, find_frontal_pole, locate_standard_names

MEEG_TYPES = frozenset({"eeg", "mag", "grad"})
_MAX_VALUES = 2**24  # of the sources; longer recordings are labeled from evenly spaced windows
_WINDOW_SECONDS, _MIN_WINDOWS = 10, 12
_BAND_HZ = (0.5, 112.5)  # the -6 dB frequencies of MNE's filter from 1 to 100 Hz
_MIN_RATE_HZ = 20
_FIND_BADS_SECONDS = 60
# Blinks deflect one way. Saccades deflect both ways, so their skewness is near 0.
_MIN_BLINK_SKEWNESS = 1.0
_MAX_OCULAR_HZ = 7  # below the alpha band, which EOG electrodes record too
_MAINS_HZ = (50, 60)
_HEART_RATES = (35, 220)  # per minute, from an athlete at rest to a newborn


def label_components(
    model: Any,
    X: Any,
    fs: float | None,
    channel_names: Sequence[str],
    info: Any = None,
    references: Sequence[Reference] = (),
) -> list[Label] | None:
    """Label each component of EEG or MEG. None for other data, or if MNE is not installed.

    `X` (n_samples, n_channels) is the training data. Without `info`, 10-05 names identify EEG.
    """
    info = select_meeg_info(channel_names, fs, info)
    has_patterns = hasattr(model, "mixing_")  # a convolutive model has no scalp maps
    if info is None or fs is None or fs < _MIN_RATE_HZ or not has_patterns:
        return None
    windows = _select_windows(len(X), model.n_components_, fs)
    sources = np.hstack([_filter_band(to_host(model.transform(X[w])).T, fs) for w in windows])
    patterns = to_host(model.mixing_) * _standardize_rows(sources)
    labels, candidates = [UNCLASSIFIED] * len(sources), list[tuple[int, Label]]()
    if has_iclabel := not find_iclabel_restriction(info, len(X)):
        labels = _classify_with_iclabel(sources, patterns, info)
    else:
        candidates += _correlate_surrogates(sources, [to_host(X[w]) for w in windows], info)
    for reference in references:
        candidates += _correlate_reference(sources, reference, windows, fs)
    candidates += _iter_heartbeats(sources, fs)
    if not has_iclabel:
        fractions = enumerate(_compute_mains_fraction(source, fs) for source in sources)
        candidates += [
            (i, Label("line", value, "spectrum")) for i, value in fractions if value > 0.5
        ]
    # CTPS holds every epoch of every source as a complex signal.
    span = slice(0, round(_FIND_BADS_SECONDS * fs))
    ecg = next((r.values[span] for r in references if r.channel_type == "ecg"), None)
    candidates += iter_mne_labels(model, X[span], info, ecg, with_muscle=not has_iclabel)
    for index, candidate in candidates:
        labels[index] = _select_label(labels[index], candidate)
    return labels


def select_meeg_info(channel_names: Sequence[str], fs: float | None, info: Any) -> Any:
    """The info of `channel_names` with standard positions, or None without EEG or MEG."""
    if fs is None or not find_spec("mne"):
        return None
    if info is not None and not set(channel_names) <= set(info.ch_names):
        info = None
    if info is None and locate_standard_names(channel_names) is None:
        return None
    import mne

    if info is None:
        info = mne.create_info(list(channel_names), fs, "eeg")
    picks = [info.ch_names.index(name) for name in channel_names]
    info = mne.pick_info(info, picks, verbose="error")
    if info["sfreq"] != fs:
        info = mne.Info({**info, "sfreq": float(fs)})
    return None if MEEG_TYPES.isdisjoint(info.get_channel_types()) else add_standard_positions(info)


def _select_windows(n_samples: int, n_components: int, fs: float) -> list[slice]:
    length = round(_WINDOW_SECONDS * fs)
    n_windows = max(_MAX_VALUES // (length * n_components), _MIN_WINDOWS)
    if n_windows * length >= n_samples:
        return [slice(0, n_samples)]
    starts = np.linspace(0, n_samples - length, n_windows).astype(int).tolist()
    return [slice(start, start + length) for start in starts]


def _filter_band(signals: np.ndarray, fs: float) -> np.ndarray:
    """Filter (n_signals, n_samples) to ICLabel's band, with zero phase. The result is float32."""
    band = (_BAND_HZ, "bandpass") if fs > 2.2 * _BAND_HZ[1] else (_BAND_HZ[0], "highpass")
    sos = scipy.signal.butter(4, *band, fs=fs, output="sos")
    padlen = min(signals.shape[1] - 1, round(3 * fs))
    filtered = np.empty(signals.shape, np.float32)
    for row, signal in zip(filtered, signals, strict=True):
        row[:] = scipy.signal.sosfiltfilt(sos, signal - signal[0], padtype="even", padlen=padlen)
    return filtered


def _standardize_rows(signals: np.ndarray) -> np.ndarray:
    """Give each nonconstant row zero mean and unit variance in place. Return the former stds."""
    signals -= signals.mean(axis=1, keepdims=True)
    stds = np.array([row.std(dtype=float) for row in signals])
    signals /= np.where(stds > 0, stds, 1)[:, None]
    return stds


def _classify_with_iclabel(sources: np.ndarray, patterns: np.ndarray, info: Any) -> list[Label]:
    picks = pick_located_eeg(info)
    positions = np.array([info["chs"][pick]["loc"][:3] for pick in picks])
    table = iclabel.compute_probabilities(sources, patterns[picks], positions, info["sfreq"])
    labels = []
    for row, source in zip(table, sources, strict=True):
        label = Label(iclabel.CLASS_NAMES[row.argmax()], float(row.max()), "ICLabel")
        # ICLabel sees the spectrum in dB, and so takes brain activity with a weak hum for hum.
        if label.name == "line" and _compute_mains_fraction(source, info["sfreq"]) <= 0.5:
            label = UNCLASSIFIED
        labels.append(_split_ocular(label, source))
    return labels


def _split_ocular(label: Label, source: np.ndarray) -> Label:
    """Rename "eye" to "blink" if the unit-variance `source` is skewed."""
    is_blink = label.name == "eye" and abs(np.mean(source * source * source)) > _MIN_BLINK_SKEWNESS
    return label._replace(name="blink") if is_blink else label


def _correlate_reference(
    sources: np.ndarray, reference: Reference, windows: list[slice], fs: float
) -> Iterator[tuple[int, Label]]:
    values = np.hstack([_filter_band(reference.values[None, window], fs) for window in windows])
    _standardize_rows(values)
    name = "eye" if reference.channel_type == "eog" else "heart"
    origin = f"correlation with {reference.name}"
    for index, label in iter_correlated(sources, values[0], name, origin):
        frequencies, fractions = _compute_power_fractions(sources[index], fs)
        if name == "heart" or fractions[frequencies < _MAX_OCULAR_HZ].sum() > 0.5:
            yield index, _split_ocular(label, sources[index])


def _correlate_surrogates(
    sources: np.ndarray, blocks: list[np.ndarray], info: Any
) -> Iterator[tuple[int, Label]]:
    """Use the frontal pole as an EOG and the magnetometers' mean as an ECG, as MNE does.

    Both hold brain activity too, so a source must also be skewed or sparse. `blocks` are the
    (n_samples, n_channels) windows of the sources.
    """

    def correlate_mean(name: str, channel_type: str, columns: Any) -> Iterator[tuple[int, Label]]:
        values = np.concatenate([block[:, columns].mean(axis=1) for block in blocks])
        reference = Reference(name, channel_type, values)
        return _correlate_reference(sources, reference, [slice(None)], info["sfreq"])

    for column in find_frontal_pole(info.ch_names):
        matches = correlate_mean(info.ch_names[column], "eog", [column])
        yield from (match for match in matches if match[1].name == "blink")
    if (is_magnetometer := np.array(info.get_channel_types()) == "mag").any():
        matches = correlate_mean("the magnetometers", "ecg", is_magnetometer)
        yield from (match for match in matches if _has_qrs_shape(sources[match[0]], info["sfreq"]))


def _has_qrs_shape(source: np.ndarray, fs: float) -> bool:
    """Whether a unit-variance source is sparse, and faster than evoked responses and blinks."""
    squares = source * source
    if squares @ squares / len(source) - 3 <= MIN_HEART_KURTOSIS:
        return False
    frequencies, fractions = _compute_power_fractions(source, fs)
    return bool(fractions[frequencies > 10].sum() > 0.25)


def _iter_heartbeats(sources: np.ndarray, fs: float) -> Iterator[tuple[int, Label]]:
    """Label sharp, regular pulses. They need not show in the sensors' mean, as MNE requires."""
    for index, source in enumerate(sources):
        pulses = find_regular_pulses(source, fs) if _has_qrs_shape(source, fs) else None
        if pulses and _HEART_RATES[0] <= pulses.rate_per_minute <= _HEART_RATES[1]:
            yield index, Label("heart", pulses.regularity, "regular pulses")


def _compute_mains_fraction(source: np.ndarray, fs: float) -> float:
    """The fraction of the power within 1 Hz of a mains frequency and of its second harmonic."""
    frequencies, fractions = _compute_power_fractions(source, fs)
    distances = (abs(abs(frequencies - 1.5 * mains) - 0.5 * mains) for mains in _MAINS_HZ)
    return max(float(fractions[distance <= 1].sum()) for distance in distances)


def _compute_power_fractions(source: np.ndarray, fs: float) -> tuple[np.ndarray, np.ndarray]:
    power = abs(scipy.fft.rfft(source)) ** 2
    return scipy.fft.rfftfreq(len(source), 1 / fs), power / max(power.sum(), 1e-30)


def _select_label(current: Label, candidate: Label) -> Label:
    """The more probable label. "other" always yields, and "brain" above 50% never does."""
    probability = current.probability or 0
    if current.name == "brain" and probability >= 0.5:
        return current
    if candidate.name == "muscle" and current.name != "other":  # MNE's criteria are unspecific
        return current
    is_better = current.name == "other" or (candidate.probability or 0) > probability
    return candidate if is_better else current
