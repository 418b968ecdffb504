"""The rules and the example of docs/development.md."""

import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from ica_engine import SOBI, IdentifiabilityWarning
from ica_engine.backends.arrays import to_host
from ica_engine.metrics import amari_index

from .estimator_cases import make_resonant_sources
from .support import assert_recovers, make_mixture

ROOT = Path(__file__).parents[1]
BACKEND_TEST = re.compile(r"\bis_(numpy|jax|cupy|dask|traced|on_gpu|jax_on_cpu)\b")


def test_only_the_lowest_layers_test_for_a_backend():
    packages = {
        path.relative_to(ROOT).parts[1]
        for path in (ROOT / "ica_engine").rglob("*.py")
        if BACKEND_TEST.search(path.read_text("utf-8"))
    }
    assert packages == {"backends", "chunking", "validation"}


@pytest.fixture
def amuse(monkeypatch):
    """The example's estimator, with its two files imported as modules of the package."""
    page = (ROOT / "docs" / "development.md").read_text("utf-8")
    files = re.findall(r"```py\n# (\S+)\.py\n(.*?)```", page, re.DOTALL)
    assert len(files) == 2
    for path, source in files:
        module = ModuleType(path.replace("/", "."))
        module.__package__ = module.__name__.rpartition(".")[0]
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(source, vars(module))
    return module.AMUSE()


def test_example_method_separates_on_every_backend(amuse, asarray):
    sources = make_resonant_sources(np.random.default_rng(0), 20_000, 4)
    X = sources @ make_mixture().mixing.T
    assert_recovers(amuse.fit_transform(asarray(X)), sources)
    assert to_host(amuse.identifiable_).all()
    assert amari_index(to_host(amuse.components_), SOBI(lags=1).fit(X).mixing_) < 2e-3


def test_example_method_warns_on_white_sources(amuse):
    with pytest.warns(IdentifiabilityWarning, match="AMUSE finds the same lag-1"):
        amuse.fit(make_mixture().X)
