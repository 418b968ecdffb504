"""Time `ica-engine clean` on a BIDS dataset: `python -m asv_bench.study --subjects 20`.

Each subject is S001R03.edf with its own channel gains and sensor noise, cut into two runs at its
own time. Each program runs in a new process, so imports count. It needs a Unix system.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .measure import print_header, print_row


def write_dataset(root, n_subjects):
    import mne
    import mne_bids
    import numpy as np

    from .benchmarks.data import get_data_file

    mne.set_log_level("error")
    original = mne.io.read_raw(get_data_file("S001R03.edf"), preload=True).crop(tmax=124.4)
    mne.datasets.eegbci.standardize(original)
    for index in range(n_subjects):
        rng, values = np.random.default_rng(index), original.get_data()
        values = values * rng.normal(1, 0.02, (len(values), 1)) + rng.normal(0, 1e-6, values.shape)
        raw, boundary = mne.io.RawArray(values, original.info), rng.uniform(40, 80)
        for run, limits in enumerate([(0, boundary), (boundary, None)], 1):
            path = mne_bids.BIDSPath(f"{index + 1:02}", task="motor", run=run, root=root)
            options = {"format": "BrainVision", "allow_preload": True}
            mne_bids.write_raw_bids(raw.copy().crop(*limits), path, **options)


def measure_process(*arguments):
    """Return the wall time, the CPU time and the peak resident megabytes of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=20, help="the number of subjects")
    n_subjects = parser.parse_args().subjects
    with tempfile.TemporaryDirectory() as name:
        directory, root = Path(name), Path(name, "bids")
        # In a child too: the peak memory of a process starts from that of its parent.
        setup = f"from {__spec__.name} import write_dataset as w; w({str(root)!r}, {n_subjects})"
        measure_process("-c", setup)
        command = ("-m", "ica_engine", "clean", "--quiet", "--out")
        programs = {
            "ica-engine clean, one subject": (*command, directory / "one", root / "sub-01"),
            "ica-engine clean": (*command, directory / "all", root),
            "ica-engine clean, rerun": (*command, directory / "all", root),
            "MNE, Picard and ICLabel": (
                "-m",
                "asv_bench.benchmarks.study_peer",
                root,
                directory / "mne",
            ),
        }
        print_header(f"{n_subjects} subjects", "Wall time", "CPU time", "Peak memory")
        results = []
        for title, arguments in programs.items():
            results.append(result := measure_process(*arguments))
            print_row(title, *map(str.format, ("{:.1f} s", "{:.1f} s", "{:.0f} MB"), result))
    one, study, _, peer = results
    print(f"\nSpeedup: {peer[0] / study[0]:.1f}x in wall time, {peer[1] / study[1]:.1f}x in CPU.")
    print(f"Peak memory: {study[2] / one[2]:.0%} of that of one subject.")


if __name__ == "__main__":
    main()
