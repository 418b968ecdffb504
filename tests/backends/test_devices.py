"""Sharding over JAX devices, JAX's GPU code path, and SIGINT. Each test needs its own process."""

import os
import subprocess
import sys

import pytest

SHARDING_SCRIPT = """
import re
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ica_engine import FastICA, metrics, solvers

rng = np.random.default_rng(0)
mixing = rng.normal(size=(3, 3))
X = (rng.laplace(size=(30_000, 3)) @ mixing.T).astype("float32")
reference = FastICA().fit(X)

with jax.set_mesh(jax.make_mesh((4,), ("devices",))):
    X_sharded = jax.device_put(X, PartitionSpec("devices"))
    ica = FastICA().fit(X_sharded)
    sources = ica.transform(X_sharded)
assert sources.sharding.shard_shape(X.shape) == (7500, 3)
np.testing.assert_allclose(sources, reference.transform(X), atol=1e-3)

sharding = NamedSharding(Mesh(jax.devices(), ("devices",)), PartitionSpec("devices"))
Z, whitening, *_ = solvers.whiten(X)
program = jax.jit(solvers.fastica).lower(jax.device_put(Z, sharding), np.eye(3)).compile().as_text()
assert "all-reduce" in program
assert not re.search(r"\\d{4}[],].* all-gather", program), "the samples are gathered"

result = solvers.fastica(jax.numpy.asarray(Z), jax.device_put(rng.normal(size=(8, 3, 3)), sharding))
assert result.unmixing.sharding.shard_shape((8, 3, 3)) == (2, 3, 3)
assert metrics.amari_index(np.asarray(result.unmixing) @ whitening, mixing).max() < 0.02
"""

# Runs the GPU code path on the CPU: whitening on the device, and no SVD in the loop.
GPU_CODE_PATH_SCRIPT = """
import jax, numpy as np
from ica_engine import FastICA, solvers

jax.default_backend = lambda: "gpu"
rng = np.random.default_rng(0)
X = rng.laplace(size=(3000, 3)) @ rng.normal(size=(3, 3))
sources = FastICA(n_restarts=2, backend="jax").fit_transform(X)
np.testing.assert_allclose(sources, FastICA(n_restarts=2).fit_transform(X), atol=1e-3)

program = jax.jit(solvers.fastica).lower(np.float32(sources), np.eye(3)).as_text()
assert "lapack" not in program, "cuSOLVER would factorize the restarts sequentially"
"""

# With tol=0 the fit would run for hours. The first progress bar update sends the signal.
SIGINT_SCRIPT = """
import signal, threading
import numpy as np, tqdm.auto
from threadpoolctl import threadpool_info
from ica_engine import FastICA

def send_sigint(bar):
    if not sent:
        sent.append(signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))

sent, tqdm.auto.tqdm.update, tqdm.auto.tqdm.monitor_interval = [], send_sigint, 0
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(5000, 4))
ica, before = FastICA(tol=0, max_iter=10**8, backend="jax", progress=True), threadpool_info()
try:
    ica.fit(X)
except KeyboardInterrupt:
    assert threadpool_info() == before and not hasattr(ica, "components_")
    assert not [thread for thread in threading.enumerate() if "ica-engine" in thread.name]
else:
    raise AssertionError("fit returned instead of raising KeyboardInterrupt")
"""


def run_script(script):
    overrides = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, env=os.environ | overrides, capture_output=True, timeout=300)
    assert process.returncode == 0, process.stderr.decode()


def test_samples_and_restarts_stay_sharded():
    run_script(SHARDING_SCRIPT)


def test_gpu_code_path_gives_the_same_sources():
    run_script(GPU_CODE_PATH_SCRIPT)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_sigint_interrupts_a_compiled_loop():
    run_script(SIGINT_SCRIPT)
