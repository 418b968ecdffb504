"""Mixed precision: iterate in the fastest arithmetic, and finish in one that resolves `tol`."""

import math
from typing import NamedTuple

from ..backends import native
from ..backends.arrays import Array, DType, get_namespace, get_widest_float, to_host
from ..chunking.streams import Stream
from ..reductions.contrasts import Contrast
from ..reductions.moments.dispatch import (
    Samples,
    enable_tensor_cores,
    prefers_tensor_cores,
    to_pass_layout,
)
from ._interface import StoppingCriteria


class Resolution(NamedTuple):
    """The smallest values of a convergence error that each arithmetic resolves."""

    float32: float  # with a wide margin
    float32_attainable: float  # usually, which suffices for a stage that another follows
    float16: float = 1.0  # on tensor cores, with a wide margin


COSINE_RESOLUTION = Resolution(1e-7, 1e-7, 1e-6)  # for `1 - |cos|` between iterates
GRADIENT_RESOLUTION = Resolution(1e-5, 1e-6)  # for a relative gradient or an angle

_MIN_HALF_PASS_COST = 2**29  # multiply-adds; with fewer, a pass costs less than its launches
_HALF_GRADIENT_TOL = 5e-5  # a few times the error that rounded weights leave in a gradient
# A density's narrowest bin is its scale / 128, which must exceed float16's rounding of 2**-11.
_MIN_HALF_DENSITY_SCALE = 2**-4


class PrecisionStage(NamedTuple):
    samples: Samples
    criteria: StoppingCriteria
    stall_error: float = 0.0  # below it rounding may stall the stage, and the next takes over

    def take_active(self, indices: Array) -> "PrecisionStage":
        return self._replace(samples=self.samples.take_active(indices))


def select_storage_dtype(X: Array, tol: float, resolution: Resolution) -> DType:
    """The narrowest dtype in which the whitened samples of `X` let a solver reach `tol`."""
    return get_namespace(X).float32 if tol >= resolution.float32 else get_widest_float(X)


def build_precision_schedule(
    whitened: Array,
    criteria: StoppingCriteria,
    resolution: Resolution,
    tensor_contrast: Contrast | None = None,
) -> list[PrecisionStage]:
    """Stages of increasing precision, up to that of `whitened`. The last has the given `criteria`.

    Tensor cores are used if they speed up a pass with `tensor_contrast`.
    """
    native.select_kernels(whitened)  # by the size of all the samples, and not of a subsample
    float32 = get_namespace(whitened).float32
    single, levels, stages = whitened, [], list[PrecisionStage]()
    if whitened.dtype != float32:
        single = to_pass_layout(whitened, float32)
        levels.append((Samples(single), resolution.float32, resolution.float32_attainable))
    if tensor_contrast is not None and prefers_tensor_cores(single, tensor_contrast):
        levels.insert(
            0, (enable_tensor_cores(Samples(single)), resolution.float16, resolution.float16)
        )
    for samples, reliable_tol, attainable_tol in levels:
        if criteria.tol >= reliable_tol:
            return [*stages, PrecisionStage(samples, criteria)]
        loose = criteria._replace(tol=max(criteria.tol, attainable_tol))
        stages.append(PrecisionStage(samples, loose, reliable_tol))
    return [*stages, PrecisionStage(Samples(whitened), criteria)]


def prepend_half_stage(
    schedule: list[PrecisionStage], n_restarts: int, density_scales: Array | None = None
) -> list[PrecisionStage]:
    """Start a likelihood solver on tensor cores, if that is faster. It never finishes there.

    `density_scales` are those of the outputs' learned densities, if there are any.
    """
    samples, criteria, _ = schedule[0]
    whitened, (n, n_samples) = samples.whitened, samples.whitened.shape
    if n_restarts * n * n * n_samples < _MIN_HALF_PASS_COST or isinstance(whitened, Stream):
        return schedule
    if not prefers_tensor_cores(whitened, Contrast()):
        return schedule
    if density_scales is not None and not to_host(density_scales).min() > _MIN_HALF_DENSITY_SCALE:
        return schedule
    loose = criteria._replace(tol=max(criteria.tol, _HALF_GRADIENT_TOL))
    return [PrecisionStage(enable_tensor_cores(samples), loose, math.inf), *schedule]
