"""Comparison of the fault hypotheses, each with its harmonics and sidebands."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ._causes import bound_sidebands, find_other_cause, is_smeared, remove_shaft_harmonics
from ._geometry import FaultFrequencies
from ._lines import (
    DOMINANT_SNR,
    MAIN_LOBE_BINS,
    MAX_ALIAS_RATIO,
    compute_neg_log_p,
    remove_lines,
    take_bins,
)
from ._scan import BandScan
from ._series import SearchRange, Series, find_series
from ._speed import MAX_SPEED_ERROR

# Relative deviations from the geometry. Slip slows the cage, which raises only the inner race's
# frequency. An axial load increases the contact angle, with a smaller and opposite effect.
_MAX_SLIP, _MAX_LOAD_SHIFT = 0.025, 0.015
_BALL_LINE_WIDTH = 0.02  # a ball's spin axis wanders, which smears its lines
_MAX_TWO_LINE_SCORE = 15  # about 40 times the noise, at which a quarter is still significant
# In power, to the fundamental. Sinusoidal modulation gives at most 1/16; 3 times that is for noise.
_MIN_SECOND_HARMONIC_RATIO = 3 / 16
# The fraction of the false-alarm rate that stationary noise may use. The rest is for interference
# that resembles a fault, whose rate asv_bench/accuracy/bearings.py measures.
_NOISE_FRACTION = 0.1
_MIN_CAGE_HARMONICS = 5
_MIN_CAGE_SNR = 30  # of a modulation at the cage frequency; healthy bearings have weaker ones
_MIN_SCORE_RATIO = 1.5  # of the named part's score to that of any other damaged part
CONCLUSIVE_RATIO = 10  # of a score to the threshold


class Evidence(NamedTuple):
    """The result of the envelope spectrum search near one fault frequency."""

    expected: float
    """The fundamental frequency that the geometry predicts at `Diagnosis.shaft_hz`, in Hz."""
    frequency: float
    """The fundamental of the best harmonic series, or `expected` if the score is zero."""
    score: float
    """-log10 of the probability that noise gives such lines anywhere in the search. Lines that
    the shaft, the mains or a stronger fault explains do not count."""
    harmonics: tuple[float, ...]
    """The significant harmonics of a detected series, in Hz."""
    note: str = ""
    """Any rejected lines, or another caveat."""


class Verdict(NamedTuple):
    fault: str | None
    suspects: tuple[str, ...]
    evidence: dict[str, Evidence]
    row: int  # of the best series: signal_index * n_bands + band_index


class _Detection(NamedTuple):
    series: Series
    note: str


def compute_threshold(false_alarm_rate: float) -> float:
    """The Bonferroni correction for four faults; each score is corrected for its own search."""
    return math.log10(len(FaultFrequencies._fields) / (_NOISE_FRACTION * false_alarm_rate))


def compare_faults(
    scan: BandScan, frequencies: FaultFrequencies, is_speed_known: bool, false_alarm_rate: float
) -> Verdict:
    """Accept the best-supported fault, remove the lines that it explains, and test the others."""
    threshold = compute_threshold(false_alarm_rate)
    searches = _make_search_ranges(frequencies, is_speed_known, scan.step)
    shaft_hz = frequencies.shaft
    original = scan.snr.reshape(-1, scan.snr.shape[2])
    spectra = remove_shaft_harmonics(original, shaft_hz / scan.step)
    races = searches["inner"] + searches["outer"]
    detect_fault = partial(
        _detect_fault, scan=scan, shaft_hz=shaft_hz, races=races, threshold=threshold
    )
    detections = {name: detect_fault(spectra, searches[name]) for name in searches}
    is_any_detected = any(item.series.score >= threshold for item in detections.values())
    # A fault within the main lobe of a shaft harmonic was attenuated with it. If it is strong, the
    # location of its peaks and the decay of its sidebands still identify it.
    for name in "inner", "outer":
        series, note = detect_fault(original, searches[name])
        is_attenuated = abs(math.remainder(series.frequency, shaft_hz)) < MAIN_LOBE_BINS * scan.step
        if is_any_detected and not is_attenuated:
            continue
        min_harmonics = 3 if series.score > CONCLUSIVE_RATIO * threshold else 4
        if series.score > 2 * threshold and len(series.orders) >= min_harmonics:
            detections[name] = _Detection(series, note)
        elif not (is_any_detected or detections[name].note) and series.score < threshold:
            detections[name] = detections[name]._replace(note=note)
    detections = _reject_dominated(detections, scan, threshold)
    row = max(detection.series for detection in detections.values()).row
    accepted, tied = list[str](), list[str]()
    remaining = [name for name in searches if detections[name].series.score >= threshold]
    while remaining:
        # The cage moves the balls through the load zone, so other faults also show its frequency.
        best = max(remaining, key=lambda name: (name != "cage", detections[name].series.score))
        best, *rivals = _rank_same_lines(best, remaining, detections, spectra, scan, frequencies)
        tied += rivals if not accepted else []
        accepted.append(best)
        others = [name for name in remaining if name not in (best, *rivals)]
        if others:
            spectra = _remove_fault_lines(spectra, detections[best].series, frequencies, scan.step)
        for name in others:
            detection = detect_fault(spectra, searches[name])
            is_independent = detection.series.score >= threshold and name != "cage"
            explained = _explain_series(detections[name].series, best)
            detections[name] = detection if is_independent else explained
        remaining = [name for name in others if detections[name].series.score >= threshold]

    evidence = {name: _create_evidence(item, threshold) for name, item in detections.items()}
    if not accepted:
        return Verdict(None, (), evidence, row)
    best, series = accepted[0], detections[accepted[0]].series
    suspects = (*accepted, *tied)
    other_race = {"inner": "outer", "outer": "inner"}.get(best)
    separation = abs(math.remainder(2 * series.frequency, shaft_hz)) / scan.step
    if other_race and other_race not in suspects and separation < 2 * MAIN_LOBE_BINS:
        note = f"not excluded: its lines are not resolved from the {best} fault's sidebands"
        evidence[other_race] = evidence[other_race]._replace(note=note)
    if best == "cage" and len(series.orders) < _MIN_CAGE_HARMONICS:
        if take_bins(spectra[series.row], series.frequency / scan.step) < _MIN_CAGE_SNR:
            note = f"the line at {series.frequency:.1f} Hz is as weak as in healthy bearings"
            evidence[best] = Evidence(series.expected, series.expected, 0.0, (), note)
            return Verdict(None, (), evidence, series.row)
        evidence[best] = evidence[best]._replace(note="a damaged ball also modulates at this rate")
        return Verdict(None, ("cage", "ball"), evidence, series.row)
    rival_score = max((evidence[name].score for name in accepted[1:]), default=0)
    # A wrong part costs more than none, and healthy parts have faint lines too. To be named, a part
    # needs the evidence of two independent detections, and clearly more than any other part.
    is_decided = not tied and series.score >= max(2 * threshold, _MIN_SCORE_RATIO * rival_score)
    return Verdict(best if is_decided else None, suspects, evidence, series.row)


def _make_search_ranges(
    frequencies: FaultFrequencies, is_speed_known: bool, step: float
) -> dict[str, list[SearchRange]]:
    def make_range(
        hz: float, below: float = _MAX_SLIP, above: float = _MAX_LOAD_SHIFT
    ) -> SearchRange:
        margin = 0 if is_speed_known else MAX_SPEED_ERROR - _MAX_LOAD_SHIFT
        radii = [max((deviation + margin) * hz, step) for deviation in (below, above)]
        return SearchRange(hz, hz - radii[0], hz + radii[1], is_speed_known=is_speed_known)

    both_races = make_range(2 * frequencies.ball)
    smeared = both_races._replace(width=_BALL_LINE_WIDTH)
    return {
        "inner": [make_range(frequencies.inner, _MAX_LOAD_SHIFT, _MAX_SLIP)],
        "outer": [make_range(frequencies.outer)],
        "ball": [make_range(frequencies.ball), both_races, smeared],
        "cage": [make_range(frequencies.cage)],
    }


def _create_empty_series(expected: float) -> Series:
    return Series(0.0, expected, expected, (), 0, 0.0)


def _detect_fault(
    spectra: np.ndarray,
    searches: list[SearchRange],
    scan: BandScan,
    shaft_hz: float,
    races: list[SearchRange],
    threshold: float,
) -> _Detection:
    """The best series in any of `searches` that has no other cause."""
    best, note = _create_empty_series(searches[0].expected), ""
    for search in searches:
        for uncorrected in find_series(spectra, scan, search):
            series = uncorrected._replace(score=uncorrected.score - math.log10(len(searches)))
            if series.score <= best.score:
                break
            if series.width and not is_smeared(series, spectra[series.row], scan.step):
                continue
            cause = ""
            if series.score >= threshold:
                cause = find_other_cause(series, scan, shaft_hz, races)
                snr = take_bins(spectra[series.row], series.frequency / scan.step * np.r_[1, 2])
                cause = cause or _check_harmonic_count(series, snr, shaft_hz, search.is_speed_known)
            if not cause:
                best = series
                break
            note = note or f"the line at {series.frequency:.1f} Hz is {cause}"
    if best.score >= threshold:
        is_synchronous = abs(math.remainder(best.frequency, shaft_hz)) < scan.step
        note = "a harmonic of the shaft would give the same lines" if is_synchronous else ""
    return _Detection(best, note)


def _check_harmonic_count(
    series: Series, snr: np.ndarray, shaft_hz: float, is_speed_known: bool
) -> str:
    """Describe why `series` has too few harmonics to come from impacts, or return "".

    `snr` has the heights of its first two harmonics.
    """
    # The harmonics of impacts decay slowly, so a strong series has a third one or a strong second.
    is_strong = series.score > _MAX_TWO_LINE_SCORE and not series.width
    is_decaying = snr[1] < _MIN_SECOND_HARMONIC_RATIO * snr[0]
    if len(series.orders) < (3 if is_strong and is_decaying else 2):
        return "too smooth a modulation for impacts"
    # A deviation from the geometry may be a speed error that disguises a blade-pass modulation,
    # and a smeared line may be a drift that was not tracked.
    shaft_error = abs(math.remainder(series.frequency, shaft_hz)) / series.frequency
    deviates = abs(series.frequency / series.expected - 1) > _MAX_LOAD_SHIFT
    is_ambiguous = series.width or (deviates and len(series.orders) < 3)
    if is_ambiguous and shaft_error < MAX_SPEED_ERROR and not is_speed_known:
        return "possibly a harmonic of the shaft, whose speed does not show"
    return ""


def _reject_dominated(
    detections: dict[str, _Detection], scan: BandScan, threshold: float
) -> dict[str, _Detection]:
    """Reject series that only tone limiting makes as strong as a dominant one."""
    heights = {
        name: take_bins(scan.unlimited_snr, series.frequency / scan.step).max()
        for name, (series, _) in detections.items()
        if series.score >= threshold
    }
    best = max(heights, key=heights.__getitem__, default="")
    if not best or heights[best] < DOMINANT_SNR:
        return detections
    dominated = [name for name in heights if heights[name] < MAX_ALIAS_RATIO * heights[best]]
    return detections | {name: _explain_series(detections[name].series, best) for name in dominated}


def _explain_series(series: Series, fault: str) -> _Detection:
    note = f"the {fault} fault explains the line at {series.frequency:.1f} Hz"
    return _Detection(_create_empty_series(series.expected), note)


def _rank_same_lines(
    best: str,
    names: list[str],
    detections: dict[str, _Detection],
    spectra: np.ndarray,
    scan: BandScan,
    frequencies: FaultFrequencies,
) -> list[str]:
    """Of the faults that match the same series as `best`, those that cannot be excluded.

    The load zone modulates an inner race's impacts at the shaft frequency, a ball's at the cage
    frequency, and an outer race's not at all. The deviation from the geometry counts too.
    """
    hz, row = detections[best].series.frequency, detections[best].series.row
    spacings = {"inner": frequencies.shaft, "ball": frequencies.cage}
    log_likelihoods = {}
    for name in names:
        series = detections[name].series
        if abs(series.frequency - hz) > MAIN_LOBE_BINS * scan.step:
            continue
        log_likelihoods[name] = -0.5 * ((hz / series.expected - 1) / _MAX_LOAD_SHIFT * 2) ** 2
        if name in spacings:
            offsets = spacings[name] * np.linspace(1 - MAX_SPEED_ERROR, 1 + MAX_SPEED_ERROR, 65)
            bins = (hz + np.outer(offsets, [-1, 1])) / scan.step
            height = take_bins(spectra[row], bins).min(axis=1).max()
            neg_log_p = float(compute_neg_log_p(height, 2 * scan.n_segments))
            log_likelihoods[name] += neg_log_p - math.log(len(offsets))
    ranked = sorted(log_likelihoods, key=log_likelihoods.__getitem__, reverse=True)
    cutoff = log_likelihoods[ranked[0]] - math.log(20)  # the odds that exclude a fault
    return [name for name in ranked if log_likelihoods[name] > cutoff]


def _remove_fault_lines(
    spectra: np.ndarray, series: Series, frequencies: FaultFrequencies, step: float
) -> np.ndarray:
    """Remove the harmonics of `series` and their shaft and cage sidebands from `spectra`."""
    max_hz = min(spectra.shape[1] * step, 2.1 * max(*frequencies, 2 * frequencies.ball))
    orders = np.arange(1, int(2 * max_hz / series.frequency) + 1)[:, None]
    # The cage frequency follows from the series, which includes the slip.
    n_balls = (frequencies.inner + frequencies.outer) / frequencies.shaft
    cage_hz = frequencies.cage * series.frequency / series.expected
    if series.expected == frequencies.inner:
        cage_hz = frequencies.shaft - series.frequency / n_balls
    # The shaft can switch a race's impacts on and off, which gives many sidebands.
    is_race = series.expected in (frequencies.inner, frequencies.outer)
    n_sidebands = round(2 * n_balls) if is_race else 2
    offsets = np.r_[
        frequencies.shaft * np.arange(-n_sidebands, n_sidebands + 1), cage_hz * np.r_[-3:0, 1:4]
    ]
    lines = abs(series.frequency * orders + offsets)
    half_widths = np.broadcast_to(series.width / 2 * series.frequency * orders + step, lines.shape)
    bins, half_widths = lines[lines < max_hz] / step, half_widths[lines < max_hz] / step
    heights = np.maximum.reduce([take_bins(spectra, bins + shift) for shift in (-1, 0, 1)])
    if is_race:
        limits = bound_sidebands(
            spectra, series.frequency / step, offsets / step, frequencies.shaft / step
        )
        heights = np.minimum(heights, limits[:, np.nonzero(lines < max_hz)[1]])
    n_bins = int(max_hz / step)
    removed = remove_lines(spectra[:, :n_bins], bins, heights, half_widths)
    return np.concatenate([removed, spectra[:, n_bins:]], axis=1)


def _create_evidence(detection: _Detection, threshold: float) -> Evidence:
    (score, expected, hz, orders, _, _), note = detection
    harmonics = tuple(hz * order for order in orders) if score >= threshold else ()
    return Evidence(expected, hz, score, harmonics, note)
