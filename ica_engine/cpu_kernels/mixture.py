"""The kernel of `reductions.mixture.compute_reference_terms`."""

import math

from .contrasts import evaluate_spline, find_bins
from .layout import N_BINS, RECORD_LENGTH, STRIP_LENGTH, STRIP_STRIDE
from .simd import (
    LOG2_E,
    Int32Pointer,
    Pointer,
    advance_pointer,
    compile_inline,
    compute_exp2,
    count_lanes,
    fill_vector,
    load_vector,
    select_max,
    store_vector,
)


@compile_inline
def _compute_weights(
    joint: Pointer, stride: int, n_models: int, length: int, constants: Pointer, workspace: Pointer
) -> None:
    """Replace the `n_models` rows of log densities by weights, and fill the next: the objective."""
    blend, inverse_temperature, min_log_ratio = constants[0], constants[1], constants[2]
    objective = advance_pointer(joint, n_models * stride)
    for t in range(0, length, count_lanes(joint)):
        largest = load_vector(joint, t)
        for model in range(1, n_models):
            largest = select_max(largest, load_vector(joint, model * stride + t))
        total = tempered_total = fill_vector(joint, 0)
        for sweep in range(2):  # the first sums the ratios, and the second normalizes them
            for model in range(n_models):
                log_ratio = load_vector(joint, model * stride + t) - largest
                ratio = compute_exp2(select_max(min_log_ratio, log_ratio) * LOG2_E)
                log_ratio *= inverse_temperature
                tempered = compute_exp2(select_max(min_log_ratio, log_ratio) * LOG2_E)
                if sweep == 0:
                    total, tempered_total = total + ratio, tempered_total + tempered
                else:
                    weight = (1 - blend) * ratio / total + blend * tempered / tempered_total
                    store_vector(joint, model * stride + t, weight)
        store_vector(objective, t, largest)
        store_vector(workspace, t, total)
        store_vector(workspace, STRIP_STRIDE + t, tempered_total)
    for t in range(length):
        tempered_term = blend / inverse_temperature * math.log(workspace[STRIP_STRIDE + t])
        objective[t] += (1 - blend) * math.log(workspace[t]) + tempered_term


@compile_inline
def compute_terms(
    terms: Pointer,
    workspace: Pointer,
    bins: Int32Pointer,
    location_scale: Pointer,
    records: Pointer,
    constants: Pointer,
    stride: int,
    n_samples: int,
    n_models: int,
    n_outputs: int,
) -> None:
    """Complete `terms`, whose first rows hold the outputs of `n_samples`, a multiple of a vector.

    `constants` holds the blend, the inverse temperature, the least log ratio and the log factors.
    """
    n_lanes = count_lanes(terms)
    for start in range(0, n_samples, STRIP_LENGTH):
        length = min(STRIP_LENGTH, n_samples - start)
        joint = advance_pointer(terms, n_models * n_outputs * stride + start)
        for model in range(n_models):
            log_density = advance_pointer(joint, model * stride)
            for t in range(0, length, n_lanes):
                store_vector(log_density, t, fill_vector(terms, constants[3 + model]))
            for row in range(model * n_outputs, (model + 1) * n_outputs):
                y = advance_pointer(terms, row * stride + start)
                table = advance_pointer(records, row * N_BINS * RECORD_LENGTH)
                find_bins(y, length, advance_pointer(location_scale, 2 * row), bins)
                for t in range(0, length, n_lanes):
                    contrast, g, _ = evaluate_spline(table, bins, t, load_vector(y, t))
                    store_vector(y, t, g)
                    store_vector(log_density, t, load_vector(log_density, t) - contrast)
        _compute_weights(joint, stride, n_models, length, constants, workspace)
        for row in range(n_models * n_outputs):
            y = advance_pointer(terms, row * stride + start)
            weights = advance_pointer(joint, row // n_outputs * stride)
            for t in range(0, length, n_lanes):
                store_vector(y, t, load_vector(y, t) * load_vector(weights, t))
