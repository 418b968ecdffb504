import numpy as np

from ica_engine.chunking.batches import PaddedBatch
from ica_engine.solvers.fixed_point.cuda_launch import ERROR, LENGTH, N_ITER

from .contrast_rows import decode_contrast
from .fastica_update import run_step, split_arguments


def run_kernel(launch, *arguments):
    device, (samples, samples_stride, _, kind, alpha, max_steps) = split_arguments(arguments)
    status = device.status
    is_active = (status[:, ERROR] >= device.tol) & (status[:, N_ITER] < device.max_iter)
    for _ in range(max_steps):
        if not (restarts := np.flatnonzero(is_active)).size:
            return
        whitened = samples
        if samples_stride:
            whitened = PaddedBatch(samples[restarts], status[restarts, LENGTH])
        contrast = decode_contrast(kind, alpha)
        is_active[restarts] = run_step(device, restarts, restarts, whitened, contrast)
