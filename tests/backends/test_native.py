"""When the Numba kernels are compiled, cached and used. A stub replaces the compiler process."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ica_engine import ICA, FastICA, Infomax, MixtureICA, SubbandICA
from ica_engine.backends import native
from ica_engine.cpu_kernels.layout import KERNEL_NAMES

from ..support import assert_recovers, make_mixture

SMALL, LARGE = np.empty((4, 4000)), np.empty((4, native.MIN_LARGE_SIZE // 4))


@pytest.fixture
def filled_directory():
    assert native.load_all_kernels()
    return native._get_store().directory


def install_store(monkeypatch, directory, script):
    """Use the cache `directory`, and run `script` as the compiler. Return the list of its runs."""
    store, start_process, commands = native._KernelStore(directory), subprocess.Popen, []

    def start_stub(command, **options):
        commands.append(command)
        return start_process([sys.executable, "-S", "-c", script], **options)

    monkeypatch.setattr(native, "_get_store", lambda: store)
    monkeypatch.setattr(subprocess, "Popen", start_stub)
    return commands


def create_copy_script(source, target):
    return f"""
import os, shutil
for name in {KERNEL_NAMES}:
    shutil.copy(os.path.join({str(source)!r}, name), {str(target / "partial")!r})
    os.replace({str(target / "partial")!r}, os.path.join({str(target)!r}, name))
"""


def test_small_fits_neither_wait_for_the_compiler_nor_change_when_it_finishes(
    monkeypatch, tmp_path, filled_directory
):
    commands = install_store(monkeypatch, tmp_path, create_copy_script(filled_directory, tmp_path))
    X, store = make_mixture(4, 4000).X, native._get_store()
    first = FastICA(random_state=0).fit(X).components_
    store.compiler.wait()
    np.testing.assert_array_equal(FastICA(random_state=0).fit(X).components_, first)
    assert (len(commands), store.addresses) == (1, {})

    assert install_store(monkeypatch, tmp_path, "") == []  # as in the next process
    np.testing.assert_allclose(FastICA(random_state=0).fit(X).components_, first, atol=1e-4)
    assert native._get_store().addresses


def test_large_fit_does_not_depend_on_the_cache(monkeypatch, tmp_path, filled_directory):
    X = make_mixture(4, LARGE.shape[1]).X
    expected = FastICA(random_state=0).fit(X).components_
    install_store(monkeypatch, tmp_path, create_copy_script(filled_directory, tmp_path))
    np.testing.assert_array_equal(FastICA(random_state=0).fit(X).components_, expected)


@pytest.mark.parametrize("estimator_class", [ICA, Infomax, MixtureICA, SubbandICA])
def test_large_fit_enables_the_kernels_before_any_subsample(monkeypatch, tmp_path, estimator_class):
    def interrupt_fit(name):
        raise KeyboardInterrupt

    commands = install_store(monkeypatch, tmp_path, "")
    monkeypatch.setattr(native._get_store(), "get_address", interrupt_fit)
    with pytest.raises(KeyboardInterrupt):
        estimator_class(reject=None).fit(make_mixture(4, LARGE.shape[1]).X)
    assert commands == []  # a pass that uses its reference starts the background compiler


def test_concurrent_processes_start_one_background_compiler(monkeypatch, tmp_path):
    commands = install_store(monkeypatch, tmp_path, "")
    assert not native.select_kernels(SMALL)
    native._KernelStore(tmp_path).compile_in_background()
    assert len(commands) == 1


def test_corrupt_object_file_is_compiled_again(monkeypatch, tmp_path, filled_directory):
    shutil.copytree(filled_directory, tmp_path, dirs_exist_ok=True)
    path = tmp_path / KERNEL_NAMES[0]
    path.write_bytes(path.read_bytes()[:1000])
    commands = install_store(monkeypatch, tmp_path, create_copy_script(filled_directory, tmp_path))
    assert native._get_store().get_address(KERNEL_NAMES[0])
    assert len(commands) == 1


def test_failed_compilation_warns_once_and_uses_the_references(monkeypatch, tmp_path):
    commands = install_store(monkeypatch, tmp_path, "raise SystemExit('no compiler')")
    mixture = make_mixture(4, LARGE.shape[1])
    with pytest.warns(RuntimeWarning, match="compiler.log") as records:
        assert_recovers(FastICA(random_state=0).fit_transform(mixture.X), mixture.S)
    assert len(records) == len(commands) == 1
    assert "no compiler" in (tmp_path / "compiler.log").read_text()


def test_unusable_cache_directory_is_replaced_by_a_temporary_one(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_: tmp_path / "file")
    store = native._create_store()
    store.compile_in_background()
    assert os.access(store.directory, os.W_OK)
    assert store.compiler is None  # no later process could use its output


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_background_compiler_does_not_affect_fork_exit_or_warnings(tmp_path):
    """The stub runs until the test closes its stdin, after the script has exited."""
    script = f"""
import os, pathlib, subprocess, sys, numpy as np
from ica_engine.backends import native
start_process, stub = subprocess.Popen, [sys.executable, "-S", "-c", "input()"]
subprocess.Popen = lambda _, **options: start_process(stub, **options | {{"stdin": None}})
store = native._KernelStore(pathlib.Path({str(tmp_path)!r}))
native._get_store = lambda: store
assert not native.select_kernels(np.empty((4, 4000)))
assert store.compiler.poll() is None
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
assert not native.select_kernels(np.empty((4, 4000))) and "numba" not in sys.modules
"""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end) as stdin, os.fdopen(write_end, "w"):
        command = [sys.executable, "-W", "error", "-c", script]
        result = subprocess.run(command, stdin=stdin, capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
