"""Headless Chromium runner for local HTML files."""

import os
import shutil
import subprocess
import tempfile

from .support import skip_outside_ci

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)


def run_chromium(page, *flags):
    """Open the HTML file `page` with the extra `flags`, and return Chromium's stdout."""
    executable = shutil.which("chromium") or skip_outside_ci("needs chromium")
    root_flags = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile_dir:
        command = [
            executable,
            *FLAGS.split(),
            *root_flags,
            f"--user-data-dir={profile_dir}",
            *flags,
        ]
        process = subprocess.run([*command, page.as_uri()], capture_output=True, timeout=120)
    assert process.returncode == 0, process.stderr
    return process.stdout.decode()
