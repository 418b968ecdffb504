"""The options and the result of every `solve`, whose signature the package docstring gives."""

from dataclasses import dataclass
from typing import NamedTuple

from ..backends.arrays import Array, get_device, get_namespace
from ..backends.loop import StepCallback


class StoppingCriteria(NamedTuple):
    tol: float
    max_iter: int

    def should_continue(self, n_iter: Array, convergence_error: Array) -> Array:
        """A mask of shape (n_restarts,). It is False for a restart that has become NaN."""
        return (convergence_error >= self.tol) & (n_iter < self.max_iter)


@dataclass(frozen=True)
class SolverOptions:
    """Static under `jax.jit`, and so hashable. A solver adds its own options in a subclass."""

    criteria: StoppingCriteria
    on_step: StepCallback = None  # called after each iteration


class SolverResult(NamedTuple):
    unmixing: Array  # (n_restarts, n_components, n_components), with unit rows
    n_iter: Array  # (n_restarts,)
    convergence_error: Array  # (n_restarts,), the quantity that `tol` bounds
    objective: Array  # (n_restarts,), higher is better
    statistics: dict[str, Array]  # (n_restarts, ...), such as each component's "kurtosis"


def create_iteration_counts(unmixing: Array) -> Array:
    """Zeros of shape (n_restarts,)."""
    xp = get_namespace(unmixing)
    return xp.zeros(unmixing.shape[0], dtype=xp.int32, device=get_device(unmixing))
