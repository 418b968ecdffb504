import numpy as np


def run_kernel(launch, samples, packed, n_channels, n_samples, start, count, n_packed):
    packed[...] = 0
    packed.view(np.float16)[..., :count, :n_channels] = samples[..., start : start + count].mT
