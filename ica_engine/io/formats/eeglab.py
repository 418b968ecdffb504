"""EEGLAB datasets: a MAT file, whose samples may be in a separate FDT file."""

import re
from pathlib import Path
from typing import Any

import mne
import numpy as np
from scipy.io import matlab, whosmat

from ..._files import create_atomic_path
from ...backends.arrays import to_host
from .._base_reader import BaseReader, ReadOptions, replace_columns
from .._integrity import check_count, check_mat
from .fif import MneReader, silence_mne
from .matlab import replace_arrays

_EMPTY = np.empty((0, 0))
# Results for the components of an earlier decomposition.
_COMPONENT_FIELDS = (
    *("icaact", "specicaact", "icasplinefile", "dipfit", "chaninfo/icachansind"),
    *("etc/ic_classification", "etc/icaweights_beforerms", "etc/icasphere_beforerms"),
    *("reject/gcompreject", "stats/compenta", "stats/compentr", "stats/compkurta"),
    *("stats/compkurtr", "stats/compkurtdist", "stats/icajpE", "stats/icakurtE"),
    *(f"reject/icarej{test}E" for test in ("jp", "kurt", "manual", "thresh", "freq", "const")),
)


class EeglabReader(MneReader):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        check_mat(path)
        with silence_mne():
            try:
                inst = mne.io.read_raw_eeglab(path)
            except TypeError as error:
                if not (trials := re.search(r"trials is (\d+)", str(error))):
                    raise
                if int(trials[1]) > path.stat().st_size:  # their events would exhaust memory
                    raise ValueError(f"it is too short for its {trials[1]} epochs") from None
                inst = mne.read_epochs_eeglab(path)
        for part in map(Path, getattr(inst, "filenames", ())):
            if part.suffix.lower() == ".fdt":
                n_values = len(inst.ch_names) * inst.n_times
                check_count(part.stat().st_size // 4, n_values, f"values in {part.name}")
        super().__init__(path, inst)
        if (fdt_path := path.with_suffix(".fdt")).exists():  # MNE does not report it for epochs
            self.paths = tuple(dict.fromkeys([*self.paths, fdt_path]))
        if matlab.matfile_version(path, appendmat=False)[0] < 2:  # SciPy cannot write HDF5
            self.suffix = ".set"

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        """Embed the samples in the copy, so that it never references the input's FDT file."""
        if path.suffix.lower() != ".set" or self.suffix != ".set":
            super().write_copy(path, columns, data)
            return
        microvolts = (replace_columns(self.data, columns, data).T * 1e6).astype(np.float32)
        if self._is_epochs:
            microvolts = np.dstack(np.hsplit(microvolts, len(self.spans)))
        _replace_fields(self.paths[0], path, {"data": microvolts, "datfile": "", "icaact": _EMPTY})


def _replace_fields(source: Path, path: Path, updates: dict[str, Any]) -> None:
    is_nested = "EEG" in (name for name, *_ in whosmat(source, appendmat=False))
    replace_arrays(source, path, {"EEG/" * is_nested + k: v for k, v in updates.items()})


def add_decomposition(path: Path, reader: BaseReader, columns: list[int], model: Any) -> None:
    """Store `model`, fitted to the `columns` of `reader` in volts, in the copy at `path`."""
    omitted = []
    if reader.suffix != ".set":  # MNE's export leaves out these channels
        omitted = ["epoc"] if reader.epoch_times is None else ["epoc", "STI 014"]
    numbers = np.cumsum([name not in omitted for name in reader.names])[columns]
    order = np.argsort(numbers)
    # In µV, as EEGLAB's samples are. MNE compares the matrices more exactly than float32 rounds.
    unmixing = 1e-6 * to_host(model.components_).astype(float)[:, order]
    mixing = 1e6 * to_host(model.mixing_).astype(float)[order]
    updates = dict.fromkeys(_COMPONENT_FIELDS, _EMPTY) | {
        "icaweights": unmixing,
        "icasphere": np.eye(len(columns)),
        "icawinv": mixing @ np.linalg.inv(unmixing @ mixing),
        "icachansind": numbers[order].astype(float)[None],
    }
    with create_atomic_path(path) as temp_path:
        _replace_fields(path, temp_path, updates)


def export_instance(path: Path, inst: Any) -> None:
    if isinstance(inst, mne.io.BaseRaw):
        inst.filenames = [None] * len(inst.filenames)  # otherwise MNE drops the trigger channel
    inst.export(path)
