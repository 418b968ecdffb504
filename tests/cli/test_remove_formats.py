"""`remove` reproduces a file without components, and otherwise changes only the fitted channels."""

import h5py
import mne
import numpy as np
import pytest
import scipy.io

from ica_engine import FastICA, io
from ica_engine.cli import main

from ..support import make_mixture

NAMES = ["Fz", "ECG", "Cz", "Pz"]
COUNTS = np.rint(300 * make_mixture(4, 1000).X).astype("i2")


def write_input(path):
    variables = {"data": COUNTS, "fs": 100, "labels": np.array(NAMES, object)}
    if path.suffix == ".mat":
        scipy.io.savemat(path, variables)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(variables | {"labels": NAMES})
    elif path.suffix == ".npz":
        np.savez(path, **variables | {"labels": NAMES})
    else:
        raw = mne.io.RawArray(1e-7 * COUNTS.T, mne.create_info(NAMES, 100, "eeg"), verbose=False)
        raw.set_annotations(mne.Annotations([1, 5], [0.5, 0], ["BAD movement", "tone"]))
        options = {"physical_range": (-3000, 3000)} if path.suffix in (".edf", ".bdf") else {}
        (raw.save if path.suffix == ".fif" else raw.export)(path, verbose="error", **options)


@pytest.mark.parametrize("suffix", [".edf", ".bdf", ".vhdr", ".fif", ".set", ".mat", ".h5", ".npz"])
def test_remove_changes_only_fitted_channels(tmp_path, suffix):
    write_input(path := tmp_path / f"in{suffix}")
    recording = io.read(path)
    model = FastICA().fit(recording.data)
    model.save(tmp_path / "model.npz")
    for components, expected in ("none", recording.data), ("0", model.remove(recording.data, [0])):
        options = ["--model", tmp_path, "--components", components]
        output = path.with_stem(components)
        assert main([*map(str, ["remove", path, *options, "--out", output])]) == 0
        copy, atol = io.read(output), 0 if components == "none" else 1e-3 * expected.std()
        np.testing.assert_allclose(copy.data, expected, rtol=0, atol=atol)
        np.testing.assert_array_equal(copy.get_channels(["ECG"]), recording.get_channels(["ECG"]))
        assert (copy.channels, copy.rate, copy.spans) == (("Fz", "Cz", "Pz"), 100, recording.spans)
    if suffix not in (".vhdr", ".fif", ".set"):  # these hold file names or the time of writing
        assert path.with_stem("none").read_bytes() == path.read_bytes()
