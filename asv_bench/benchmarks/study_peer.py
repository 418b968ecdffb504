"""The script that `asv_bench.study` compares with. Its arguments are a BIDS root and a directory.

It follows mne-icalabel's tutorial, with extended Picard. It writes no report and no sidecars.
"""

import sys
import warnings
from pathlib import Path

import mne

_ARTIFACT_COLUMNS = (2, 3)  # ICLabel's eye and heart


def clean_with_mne(*runs):
    """Return the fitted ICA and the cleaned `runs`, of which copies get an average reference."""
    from mne_icalabel.iclabel import iclabel_label_components

    with mne.use_log_level("error"), warnings.catch_warnings(action="ignore"):
        runs = [run.copy().set_eeg_reference("average") for run in runs]
        lowpass = 100 if runs[0].info["sfreq"] > 250 else None
        filtered = mne.concatenate_raws([run.copy().filter(1, lowpass) for run in runs])
        rank = len(mne.pick_types(filtered.info, eeg=True)) - 1
        options = {"ortho": False, "extended": True}
        ica = mne.preprocessing.ICA(rank, method="picard", fit_params=options, random_state=0)
        table = iclabel_label_components(filtered, ica.fit(filtered), backend="onnx")
        ica.exclude = [i for i, row in enumerate(table) if row[[*_ARTIFACT_COLUMNS]].max() >= 0.5]
        return ica, [ica.apply(run) for run in runs]


def clean_dataset(root, output_directory):
    import mne_bids

    mne.set_log_level("error")
    output_directory.mkdir()
    for subject in mne_bids.get_entity_vals(root, "subject"):
        paths = mne_bids.find_matching_paths(root, subject, suffixes="eeg", extensions=".vhdr")
        runs = [mne_bids.read_raw_bids(path).load_data() for path in paths]
        ica, cleaned = clean_with_mne(*(run.set_montage("colin27_1005") for run in runs))
        ica.save(output_directory / f"sub-{subject}_ica.fif")
        for path, run in zip(paths, cleaned, strict=True):
            run.export(output_directory / path.basename)


if __name__ == "__main__":
    clean_dataset(*map(Path, sys.argv[1:]))
