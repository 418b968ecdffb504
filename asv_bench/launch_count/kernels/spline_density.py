import numpy as np

from ica_engine.solvers.adaptive.density import Density, fit_density


def run_kernel(launch, histogram, *arguments):
    *fields, constants, results, _ = arguments
    density, table = fit_density(histogram, Density(*fields), n_samples=int(constants[0]))
    results[...] = np.concatenate([*density, table.pieces.reshape(len(results), -1)], axis=1)
