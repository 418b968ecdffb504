"""Channel names: uniqueness, lookup by name, index or range, and the types that they imply."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from ._errors import format_list

BRAIN_TYPES = frozenset({"eeg", "mag", "grad", "seeg", "ecog", "dbs", "csd", "hbo", "hbr"})

# The group names are MNE's channel types, except for the two motion sensors.
_SENSOR = re.compile(
    r"""(?P<ecg>e[ck]g) | (?P<emg>emg) | (?<![a-z])(?:
        (?P<eog>[hvlr]?eog) | (?P<ecog>^ecog) | (?P<seeg>^seeg)
        | (?P<resp>resp(?:irat[a-z]+)? | airflow) | (?P<gsr>gsr | eda)
        | (?P<bio>s[ap]o2 | ppg | pleth?) | (?P<gyroscope>gyro?(?:scope)?[xyz]?)
        | (?P<accelerometer>acc(?:el(?:erometer|eration)?)?[xyz]?)
    )(?(eog)|(?![a-z]))""",
    re.I | re.X,
)
# Beside EEG these are auxiliary sensors. Elsewhere they may be the signals, as "abdomen" is.
_SENSOR_BESIDE_EEG = re.compile(
    r"""(?<![a-z])(?:
        (?P<eog>[lr]oc | e[12]-[am][12] | eyes?) | (?P<emg>chin | [lr]?legs? | [lr]at$)
        | (?P<resp>thor(?:ax)? | abdo?(?:men)? | chest | c?flow | nasal | snor(?:e|ing))
        | (?P<bio>pulse | hr | heart(?:_?rate)?) | (?P<temperature>temp(?:erature)?)
        | (?P<misc>aux | analog | digital | (?-i:Other) | erg | dc(?=\d) | photic | light
            | sound | pos(?:ition)? | batt(?:ery)? | interpolated | (?:raw)?[ce]q | quality
            | validation | hsi | headbandon | mot | mag[xyz] | [xyz]_dir | pow | delta | theta
            | alpha | beta | gamma | counter | time_?stamp | marker | sync)
    )(?![a-z])""",
    re.I | re.X,
)
# The prefix of EDF+ or OpenBCI, or a 10-10 electrode. "F1" and "T2" are too common elsewhere.
_EEG = re.compile(
    r"""^eeg | ^exg[ ]channel
    | (?<![a-z])(fp[12z]|(af|fc|ft|cp|tp|po)(z|\d+)|[fcpo]z|[fcpt][3478]|o[12])(?![a-z\d])""",
    re.I | re.X,
)


def infer_channel_types(names: Sequence[str]) -> list[str]:
    """Return the type that each of a file's `names` implies, such as "eog", or else ""."""
    types = [_match_type(_SENSOR, name) or "eeg" * bool(_EEG.search(name)) for name in names]
    if "eeg" not in types:
        return types
    return [
        known if known not in ("", "eeg") else _match_type(_SENSOR_BESIDE_EEG, name) or known
        for name, known in zip(names, types, strict=True)
    ]


def _match_type(pattern: re.Pattern[str], name: str) -> str:
    return str(match.lastgroup) if (match := pattern.search(name)) else ""


def find_auxiliary_channels(types: Sequence[str], ignored: Collection[int] = ()) -> dict[int, str]:
    """Map the index of each channel that accompanies the signals to the reason for excluding it.

    The signals are the untyped and the brain channels. Without brain channels, the most frequent
    type is a signal too unless as many are untyped, so that a file of ECG leads is fitted.
    """
    counts = Counter(kind for index, kind in enumerate(types) if index not in ignored)
    n_untyped, signal_types = counts.pop("", 0), {"", *BRAIN_TYPES}
    max_count = max(counts.values(), default=0)
    if BRAIN_TYPES.isdisjoint(counts) and n_untyped < max(max_count, 2):
        signal_types |= {kind for kind, count in counts.items() if count == max_count}
    return {i: f"{kind} channel" for i, kind in enumerate(types) if kind not in signal_types}


def make_unique(names: Sequence[str]) -> tuple[str, ...]:
    """Replace empty names by their index, and rename duplicates to "name.1" and so on."""
    indices: dict[str, int] = {}
    n_duplicates: Counter[str] = Counter()
    for index in sorted(range(len(names)), key=lambda i: not names[i].strip()):
        name = stem = unicodedata.normalize("NFC", names[index].strip()) or str(index)
        while name in indices:
            n_duplicates[stem] += 1
            name = f"{stem}.{n_duplicates[stem]}"
        indices[name] = index
    return tuple(sorted(indices, key=indices.__getitem__))


def normalize_name(name: str) -> str:
    """Remove EDF's dot padding, and case, which varies between programs ("FPz", "Fpz")."""
    return unicodedata.normalize("NFKC", name).casefold().strip(". ")


def find_channels(
    requested: Sequence[str | int], names: Sequence[str], path: object, by_index: bool = True
) -> list[int]:
    """Return the indices of `requested` in `names`. A name overrides an index or a range."""
    exact = {name: index for index, name in enumerate(names)}
    normalized: dict[str, list[int]] = {}
    for name, index in exact.items():
        normalized.setdefault(normalize_name(name), []).append(index)
    indices, missing = [], []
    for item in requested:
        bounds = by_index and re.fullmatch(r"(\d+)(?:-(\d+))?", str(item))
        if item in exact:
            indices.append(exact[str(item)])
        elif isinstance(item, str) and len(normalized.get(normalize_name(item), ())) == 1:
            indices += normalized[normalize_name(item)]
        elif bounds and int(bounds[1]) <= (last := int(bounds[2] or bounds[1])) < len(names):
            indices += range(int(bounds[1]), last + 1)
        else:
            missing.append(repr(item))
    if missing:
        available = format_list(names, 70)
        raise ValueError(f"{path} has no channel {format_list(missing)}. It has {available}.")
    if duplicates := [names[index] for index, count in Counter(indices).items() if count > 1]:
        raise ValueError(f"Channel {format_list(duplicates)} of {path} is selected twice.")
    return indices
