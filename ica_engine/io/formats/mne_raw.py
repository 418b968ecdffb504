"""The other formats of `mne.io.read_raw`. They are read only, so a copy is converted."""

from pathlib import Path

import mne

from .._base_reader import ReadOptions
from .fif import MneReader, silence_mne


class RawReader(MneReader):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        nicolet_options = {"ch_type": "eeg"} if path.suffix.lower() == ".data" else {}
        with silence_mne():
            try:
                super().__init__(path, mne.io.read_raw(path, **nicolet_options))
            except RuntimeError as error:
                if "could not be imported" not in str(error):
                    raise
                raise ImportError(f"Cannot read {path}. {error}") from error
